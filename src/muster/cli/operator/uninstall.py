"""uninstall."""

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
    command(commands, "uninstall", uninstall, "muster uninstall agent --kubeconfig edge1.kubeconfig")


class UninstallOptions(ServerOptions):
    side: str = option(choices=["hub", "agent"], help="what to uninstall")
    kubeconfig: Path | None = kubeconfig_option(
        "the cluster that it runs on (default: $KUBECONFIG, else ~/.kube/config)"
    )
    name: str | None = option(
        "--name", type=text, help="the ClusterManager or Klusterlet, if not the default one"
    )
    keep_objects: bool = option(
        "--keep-objects",
        action="store_true",
        help="continue although the cluster has works, and leave their objects",
    )
    keep_operator: bool = option("--keep-operator", action="store_true", help="remove only the hub or agent")
    timeout: float = timeout_option("5m")


async def uninstall(options: UninstallOptions) -> None:
    """Remove a hub or an agent that an operator runs, and then the operator.

    The CRDs are kept. It refuses while the hub has clusters, or the cluster has works.
    """
    from muster.admin.operators.uninstall import uninstall_operator
    from muster.admin.operators.waiting import Waiter
    from muster.cli.connect import find_server
    from muster.install.operators import SIDES
    from muster.kube.client import Client

    side = SIDES[options.side]
    async with Client(find_server(options, in_cluster=options.keep_operator)) as client:
        await uninstall_operator(
            client,
            side,
            options.name or side.name,
            Waiter(options.timeout, note),
            keep_objects=options.keep_objects,
            keep_operator=options.keep_operator,
        )
        say(f"The {side.runs} is removed from {client.server}. Its CRDs are kept.")
