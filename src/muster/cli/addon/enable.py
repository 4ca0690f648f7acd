"""addon enable."""

from muster.cli.addon.flags import AddOnTargetOptions, namespaced_name
from muster.cli.cluster_results import ClusterResults
from muster.cli.options import Commands, command, option
from muster.cli.output import note, say
from muster.text import counted


def register(commands: Commands) -> None:
    examples = "muster addon enable logs\nmuster addon enable logs --clusters east --config default/verbose"
    command(commands, "enable", enable, examples)


class EnableOptions(AddOnTargetOptions):
    config: str | None = option(
        "--config",
        type=namespaced_name,
        metavar="NS/NAME",
        help="an AddOnDeploymentConfig for these clusters",
    )
    all: bool = option("--all", exclusive="targets", action="store_true", help="every cluster (the default)")


async def enable(options: EnableOptions) -> None:
    """Install an add-on on clusters, and wait until its manifests are applied."""
    from muster.admin import cluster_selection
    from muster.admin.addons import enablement
    from muster.admin.addons.lookup import require_management
    from muster.admin.addons.status import is_applied
    from muster.admin.addons.waiting import wait_for_clusters
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        management = await require_management(hub, options.name)
        enablement.require_manual(management)
        accepted, skipped = await cluster_selection.select_ready(
            hub, options.clusters, options.selector or ""
        )
        for cluster in skipped:
            note(f"Skipping {cluster.name}, which {cluster_selection.why_not_ready(cluster)}")
        clusters = [cluster.name for cluster in accepted]
        await enablement.enable(hub, options.name, clusters, options.config or "")
        say(f"Enabling {options.name} on {counted(len(clusters), 'cluster')}")
        tally = ClusterResults(len(clusters), "applied")
        if options.wait and management.has_template:  # An add-on's own manager may never report.
            await wait_for_clusters(hub, options.name, clusters, is_applied, tally.add, options.timeout)
    tally.conclude(f"{options.name} is not applied on")
