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
    all: bool = option("--all", exclusive="targets", action="store_true", help="every cluster")


async def disable(options: DisableOptions) -> None:
    """Run an add-on's pre-delete hooks, and uninstall it from clusters.

    One of --clusters, --selector and --all is required.
    """
    from muster.admin import cluster_selection
    from muster.admin.addons import enablement
    from muster.admin.addons.lookup import installed
    from muster.admin.addons.waiting import wait_for_clusters
    from muster.api.addon import MANAGEMENT_ADDONS, ManagedClusterAddOn
    from muster.cli.connect import hub_client

    if not (options.clusters or options.selector or options.all):
        raise UsageError("one of --clusters, --selector and --all is required")
    async with hub_client(options) as hub:
        addons = await installed(hub, options.name)
        if not options.all:
            selected = await cluster_selection.select_clusters(hub, options.clusters, options.selector or "")
            addons = {cluster.name: addons[cluster.name] for cluster in selected if cluster.name in addons}
        if not addons:
            raise MusterError(f"no selected cluster has an add-on {options.name!r}; see `muster addon list`")
        if not all(addon.deleting for addon in addons.values()):
            enablement.require_manual(await hub.find(MANAGEMENT_ADDONS, options.name))
        say(f"Disabling {options.name} on {counted(len(addons), 'cluster')}")
        await enablement.disable(hub, list(addons.values()), skip_hooks=options.skip_hooks)
        tally, uids = (
            ClusterResults(len(addons), "disabled"),
            {addon.metadata.uid for addon in addons.values()},
        )

        def is_deleted(addon: ManagedClusterAddOn | None) -> bool:
            return addon is None or addon.metadata.uid not in uids

        if options.wait:
            await wait_for_clusters(hub, options.name, list(addons), is_deleted, tally.add, options.timeout)
    tally.conclude(f"{options.name} is still installed on")
