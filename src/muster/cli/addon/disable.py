"""addon disable."""

from muster.cli.addon.flags import AddOnTargetOptions
from muster.cli.cluster_results import ClusterResults
from muster.cli.options import Commands, command, option
from muster.cli.output import say
from muster.errors import MusterError, UsageError
from muster.text import counted


def register(commands: Commands) -> None:
    command(
        commands,
        "disable",
        disable,
        "muster addon disable logs --clusters east\nmuster addon disable logs --all",
    )


class DisableOptions(AddOnTargetOptions):
    skip_hooks: bool = option(
        "--skip-hooks", action="store_true", help="do not run or wait for its pre-delete hooks"
    )
    delete_data: bool = option(
        "--delete-data",
        action="store_true",
        help="also delete its volumes, and those that it has left before",
    )
    all: bool = option("--all", exclusive="targets", action="store_true", help="every cluster")


async def disable(options: DisableOptions) -> None:
    """Run an add-on's pre-delete hooks, and uninstall it from clusters.

    One of --clusters, --selector and --all is required. Its data stays, and is listed, unless --delete-data.
    """
    from muster.admin import cluster_selection
    from muster.admin.addons import enablement
    from muster.admin.addons.leftovers import AddOnLeftovers
    from muster.admin.addons.lookup import installed
    from muster.admin.addons.waiting import wait_for_clusters
    from muster.api.addon import MANAGEMENT_ADDONS, ManagedClusterAddOn
    from muster.cli.connect import hub_client

    if not (options.clusters or options.selector or options.all):
        raise UsageError("one of --clusters, --selector and --all is required")
    async with hub_client(options) as hub:
        addons, clusters = await installed(hub, options.name), None
        if not options.all:
            selected = await cluster_selection.select_clusters(hub, options.clusters, options.selector or "")
            clusters = {cluster.name for cluster in selected}
            addons = {cluster: addon for cluster, addon in addons.items() if cluster in clusters}
        leftovers = AddOnLeftovers(hub, options.name, clusters, delete_data=options.delete_data)
        if not addons and not (options.delete_data and await leftovers.lists()):
            raise MusterError(f"no selected cluster has an add-on {options.name!r}; see `muster addon list`")
        if not all(addon.deleting for addon in addons.values()):
            enablement.require_manual(await hub.find(MANAGEMENT_ADDONS, options.name))
        if addons:
            say(f"Disabling {options.name} on {counted(len(addons), 'cluster')}")
        await leftovers.begin()
        await enablement.disable(
            hub, list(addons.values()), skip_hooks=options.skip_hooks, delete_data=options.delete_data
        )
        tally, uids = (
            ClusterResults(len(addons), "disabled"),
            {addon.metadata.uid for addon in addons.values()},
        )

        def is_deleted(addon: ManagedClusterAddOn | None) -> bool:
            return addon is None or addon.metadata.uid not in uids

        if not options.wait:
            return
        await wait_for_clusters(hub, options.name, list(addons), is_deleted, tally.add, options.timeout)
        tally.conclude(f"{options.name} is still installed on")
        kept = await leftovers.wait(options.timeout)
    if kept:
        say("These objects stay:\n" + "\n".join(f"  {line}" for line in kept))
        say(
            "Delete them on their clusters, if they are not needed."
            if options.delete_data
            else "Enabling the add-on adopts them again. With Muster's agent, --delete-data deletes them."
        )
    elif options.delete_data:
        say(f"No data of {options.name} is left there.")
