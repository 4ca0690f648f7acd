"""`muster unjoin`."""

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
from muster.errors import MusterError, UsageError
from muster.text import counted, listed


def register(commands: Commands) -> None:
    examples = """
        muster unjoin edge1
        muster unjoin edge1 --keep-objects
        muster unjoin edge1 --delete-data --yes
        muster unjoin edge1 --force
    """
    command(commands, "unjoin", unjoin, examples)


class UnjoinOptions(HubOptions):
    name: str = option(metavar="NAME", help="the cluster")
    keep_objects: bool = option(
        "--keep-objects",
        exclusive="objects",
        action="store_true",
        help="leave the delivered objects on the cluster",
    )
    delete_data: bool = option(
        "--delete-data",
        exclusive="objects",
        action="store_true",
        help="also delete the volumes that were delivered",
    )
    force: bool = option(
        "--force",
        action="store_true",
        help="do not wait for its agent; for a cluster that is permanently gone",
    )
    yes: bool = option(
        "-y",
        "--yes",
        action="store_true",
        help="do not ask; without a terminal, this or --keep-objects is required",
    )
    timeout: float = timeout_option("2m")


async def unjoin(options: UnjoinOptions) -> None:
    """Remove a cluster from the hub, and delete the objects that were delivered to it.

    Data stays unless --delete-data: volume claims, volumes, and whatever would take one along.
    Add-ons are removed first, then works, then the cluster's access. An agent that `join` or `up` started is stopped.
    """
    from muster.admin.membership import acceptance, removal
    from muster.api.cluster import CLUSTERS, check_label_name
    from muster.api.meta import Object
    from muster.api.work import WORKS
    from muster.cli.connect import hub_client
    from muster.local import joining
    from muster.local.folder import FleetFolder

    name, folder = options.name, FleetFolder(options.dir)
    check_label_name(name, "cluster")
    kept: list[str] = []
    async with hub_client(options) as hub:
        local_agent = joining.runs_agent(folder, name, hub.server)
        if not local_agent or await hub.find(CLUSTERS, name):
            await acceptance.get_cluster(hub, name)
            if not options.keep_objects and not options.yes:
                _ask(options, [work.name for work in await hub.list(WORKS.seen_as(Object), name)])
            kept = await removal.remove_cluster(
                hub,
                name,
                force=options.force,
                keep_objects=options.keep_objects,
                delete_data=options.delete_data,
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
    if kept:
        say("These objects stay. The hub does not track them, so delete them there if they are not needed:")
        say("\n".join(f"  {line}" for line in kept))


def _ask(options: UnjoinOptions, works: list[str]) -> None:
    if not sys.stdin.isatty():
        raise UsageError(
            f"this deletes what was delivered to {options.name}, and there is no terminal to ask on; "
            "pass --yes, or --keep-objects to leave it running"
        )
    if works or options.delete_data:
        which = f" ({listed(sorted(works))})" if works else ""
        data = "Its volumes and their data go too." if options.delete_data else "Volumes and their data stay."
        confirm(
            f"This deletes the objects of {counted(len(works), 'work')}{which} from {options.name}. {data}"
        )
