"""unjoin."""

import sys

from muster.cli.common_flags import (
    HubOptions,
    timeout_option,
)
from muster.cli.options import (
    Commands,
    command,
    option,
)
from muster.cli.output import confirm, note, say
from muster.errors import MusterError
from muster.text import counted


def register(commands: Commands) -> None:
    examples = """
        muster unjoin edge1
        muster unjoin edge1 --keep-objects
        muster unjoin edge1 --force
    """
    command(commands, "unjoin", unjoin, examples)


class UnjoinOptions(HubOptions):
    name: str = option(metavar="NAME", help="the cluster")
    keep_objects: bool = option(
        "--keep-objects", action="store_true", help="leave the delivered objects on the cluster"
    )
    force: bool = option(
        "--force",
        action="store_true",
        help="do not wait for its agent; for a cluster that is permanently gone",
    )
    yes: bool = option("-y", "--yes", action="store_true", help="do not ask, even at a terminal")
    timeout: float = timeout_option("2m")


async def unjoin(options: UnjoinOptions) -> None:
    """Remove a cluster from the hub, and delete the objects that were delivered to it.

    Add-ons are removed first, then works, then the cluster's access. An agent that `join` or `up` started is stopped.
    """
    from muster.admin.membership import acceptance
    from muster.api.cluster import CLUSTERS, check_label_name
    from muster.api.meta import Object
    from muster.api.work import WORKS
    from muster.cli.connect import hub_client
    from muster.local import joining
    from muster.local.folder import FleetFolder

    name, folder = options.name, FleetFolder(options.dir)
    check_label_name(name, "cluster")
    async with hub_client(options) as hub:
        local_agent = joining.runs_agent(folder, name, hub.server)
        if not local_agent or await hub.find(CLUSTERS, name):
            await acceptance.get_cluster(hub, name)
            works = await hub.list(WORKS.seen_as(Object), name)
            if works and not options.keep_objects and not options.yes and sys.stdin.isatty():
                confirm(f"This deletes the objects of {counted(len(works), 'work')} from {name}.")
            await acceptance.remove(
                hub,
                name,
                force=options.force,
                keep_objects=options.keep_objects,
                timeout=options.timeout,
                progress=note,
            )
    if local_agent:
        try:
            await joining.leave(folder, name)
        except MusterError as error:
            note(f"Its agent's credential could not be removed from the cluster: {error}")
    say(
        f"{name} has left the hub."
        + ("" if local_agent else " Stop its agent, or it will ask to join again.")
    )
