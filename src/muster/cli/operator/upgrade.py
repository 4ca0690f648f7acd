"""upgrade."""

from pathlib import Path

from muster.cli.common_flags import (
    ServerOptions,
    kubeconfig_option,
    timeout_option,
)
from muster.cli.options import (
    Commands,
    command,
    option,
    text,
)
from muster.cli.output import note, say


def register(commands: Commands) -> None:
    examples = """
        muster upgrade hub --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.1
        muster upgrade agent --kubeconfig edge1.kubeconfig --image registry.example.com/muster:1.1
    """
    command(commands, "upgrade", upgrade, examples)


class UpgradeOptions(ServerOptions):
    side: str = option(choices=["hub", "agent"], help="what to upgrade")
    kubeconfig: Path | None = kubeconfig_option(
        "the cluster that it runs on (default: $KUBECONFIG, else ~/.kube/config)"
    )
    image: str = option("--image", type=text, metavar="REF", required=True, help="the image to run")
    timeout: float = timeout_option("5m")


async def upgrade(options: UpgradeOptions) -> None:
    """Roll an operator, and then its hub or agents, to another image.

    An old pod stops only once its replacement is ready.
    """
    from muster.admin.operators.upgrade import upgrade_operator
    from muster.admin.operators.waiting import Waiter
    from muster.cli.connect import find_server
    from muster.install.operators import SIDES
    from muster.install.pods import check_image
    from muster.kube.client import Client

    check_image(options.image)
    async with Client(find_server(options)) as client:
        upgraded = await upgrade_operator(
            client, SIDES[options.side], options.image, Waiter(options.timeout, note)
        )
    say(f"Now running {options.image}: {', '.join(['the operator', *upgraded])}.")
