"""`muster node remove`."""

from muster.cli.common_flags import HubOptions, timeout_option
from muster.cli.node.flags import SshOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import say


def register(verbs: Commands) -> None:
    command(verbs, "remove", remove, "muster node remove n1 n2\nmuster node remove n1 --uninstall")


class RemoveOptions(SshOptions, HubOptions):
    nodes: list[str] = option(type=text, nargs="+", metavar="NAME", help="the nodes")
    force: bool = option("--force", action="store_true", help="even if it is in a cluster, or running a task")
    uninstall: bool = option(
        "--uninstall", action="store_true", help="also take the agent off the machines, over SSH"
    )
    timeout: float = timeout_option("1m")


async def remove(options: RemoveOptions) -> None:
    """Remove nodes from the hub, and revoke their credentials.

    Without --uninstall, nothing on the machines changes.
    """
    from muster.admin.nodes.enrolment import uninstall
    from muster.admin.nodes.fleet_nodes import removable_nodes, remove_nodes
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        if options.uninstall:
            nodes = await removable_nodes(hub, list(dict.fromkeys(options.nodes)), force=options.force)
            await uninstall(hub, nodes, options.ssh_settings(), say, options.timeout)
            return
        await remove_nodes(hub, options.nodes, force=options.force, timeout=options.timeout)
    for name in dict.fromkeys(options.nodes):
        say(f"{name} is removed, and its credentials are revoked.")
