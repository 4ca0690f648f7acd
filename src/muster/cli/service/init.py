"""init."""

from muster.cli.common_flags import (
    HubOptions,
)
from muster.cli.image_flags import (
    ImageOptions,
    image_option,
    print_manifests,
    read_pull_secret,
)
from muster.cli.options import (
    Commands,
    command,
    names,
    option,
)
from muster.cli.output import note, say


def register(commands: Commands) -> None:
    examples = """
        muster init --kubeconfig hub.kubeconfig
        muster init --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.0
    """
    command(commands, "init", init, examples)


class InitOptions(ImageOptions, HubOptions):
    joinable_sets: list[str] | None = option(
        "--joinable-sets",
        type=names,
        metavar="A,B",
        help="the cluster sets, besides default, that a joining cluster may put itself in",
    )
    image: str | None = image_option("install an operator that runs the hub from this image")


async def init(options: InitOptions) -> None:
    """Make an existing cluster a hub: install its CRDs, RBAC and admission rules.

    It needs Kubernetes 1.30 or later, and can be repeated. Then run `muster hub` against it, or pass --image
    to have it run in the cluster.
    """
    from muster.cli.connect import find_hub
    from muster.install.hub_setup import hub_manifests, install_hub
    from muster.kube.client import Client

    options.require_image_for("pull_secret", "no_wait")
    if options.image:
        return await _init_with_operator(options, options.image)
    if options.output:
        return print_manifests(hub_manifests(options.joinable_sets or ()))
    async with Client(find_hub(options)) as client:
        await install_hub(client, options.joinable_sets)
        say(f"{client.server} is ready to be a hub. Run `muster hub` against it.")


async def _init_with_operator(options: InitOptions, image: str) -> None:
    from muster.admin.operators.install import install_operator
    from muster.admin.operators.waiting import Waiter
    from muster.cli.connect import find_hub
    from muster.install.operators import HUB, init_manifests
    from muster.kube.client import Client

    pull_secret = read_pull_secret(options.pull_secret)
    manifests = init_manifests(image, joinable_sets=options.joinable_sets, pull_secret=pull_secret)
    if options.output:
        return print_manifests(manifests)
    async with Client(find_hub(options)) as client:
        await install_operator(
            client, HUB, manifests, None if options.no_wait else Waiter(options.timeout, note)
        )
        state = "is being installed" if options.no_wait else "is running"
        say(f"The hub {state} on {client.server}. `muster token` prints a token for clusters to join with.")
