"""deny."""

from muster.cli.common_flags import (
    HubOptions,
    timeout_option,
)
from muster.cli.options import (
    Commands,
    command,
    names,
    option,
)
from muster.cli.output import say


def register(commands: Commands) -> None:
    command(commands, "deny", deny, "muster deny edge1")


class DenyOptions(HubOptions):
    names: list[list[str]] = option(metavar="NAME", type=names, nargs="+", help="the clusters")
    timeout: float = timeout_option("30s")


async def deny(options: DenyOptions) -> None:
    """Revoke clusters' access to the hub.

    Their workloads keep running, and `muster accept` undoes this.
    """
    from muster.admin.membership import acceptance
    from muster.cli.connect import hub_client
    from muster.runtime.tasks import map_concurrently

    async with hub_client(options) as hub:

        async def deny_cluster(name: str) -> None:
            await acceptance.deny(hub, name, timeout=options.timeout)
            say(f"{name} is denied.")

        await map_concurrently(deny_cluster, dict.fromkeys(name for given in options.names for name in given))
