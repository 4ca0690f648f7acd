"""label."""

import sys
from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, names, option, text
from muster.cli.output import confirm, note, say
from muster.cli.release.flags import MAX_CLUSTERS_NAMED
from muster.errors import UsageError
from muster.text import listed

if TYPE_CHECKING:
    from muster.admin.releases.label_forecast import ReleaseForecast


def register(commands: Commands) -> None:
    examples = "muster label cluster1 cluster2 env=prod\nmuster label -l region=eu ring=2 canary-"
    command(commands, "label", label, examples)


class LabelOptions(HubOptions):
    words: list[str] = option(
        metavar="CLUSTER|KEY=VALUE|KEY-", type=text, nargs="+", help="KEY- removes a label"
    )
    selector: str | None = option(
        "-l", "--selector", type=text, metavar="LABELS", help="the clusters with these labels"
    )
    dry_run: bool = option(
        "--dry-run", action="store_true", help="only say what would happen to the releases"
    )
    yes: bool = option("--yes", action="store_true", help="do not ask on a terminal before a release leaves")


async def label(options: LabelOptions) -> None:
    """Set or remove labels of clusters.

    Releases and placements follow at once, so it first says which releases would arrive, leave or change.
    On a terminal, it asks before one leaves a cluster. Data stays in any case.
    """
    from muster.admin.cluster_selection import check_labels, label_clusters, select_clusters
    from muster.admin.releases.label_forecast import forecast_labels
    from muster.cli.connect import hub_client
    from muster.kube.errors import Forbidden

    changes: dict[str, str | None] = {}
    clusters: list[str] = []
    for word in options.words:
        key, equals, value = word.partition("=")
        if equals:
            changes[key] = value
        elif word.endswith("-"):
            changes[word[:-1]] = None
        else:
            clusters += names(word) if word.strip(", ") else [word]
    if not changes or bool(clusters) == bool(options.selector):
        raise UsageError(
            "name clusters or give -l, and then KEY=VALUE or KEY-; as in `muster label east env=prod`"
        )
    check_labels(changes)
    async with hub_client(options) as hub:
        selected = await select_clusters(hub, clusters or None, options.selector or "")
        try:
            forecasts = await forecast_labels(hub, selected, changes)
        except Forbidden as error:
            note(f"Cannot tell which releases this affects: {error}")
        else:
            for forecast in forecasts:
                print_forecast(forecast)
            if options.dry_run and not forecasts:
                say("No release would be affected.")
            leaves = any(forecast.leaves for forecast in forecasts)
            if leaves and not (options.yes or options.dry_run) and sys.stdin.isatty():
                confirm("A release that leaves a cluster deletes its objects there, except data.")
        if options.dry_run:
            return
        await label_clusters(hub, selected, changes)
    say(f"Labelled {listed((cluster.name for cluster in selected), MAX_CLUSTERS_NAMED)}")


def print_forecast(forecast: "ReleaseForecast") -> None:
    from muster.api.release import RELEASE_NAMESPACE

    release = forecast.release
    name = release.name if release.metadata.namespace == RELEASE_NAMESPACE else release.key
    effects = [
        ("leave", forecast.leaves, ""),
        ("arrive on", forecast.arrives, ""),
        ("change on", forecast.changes, ""),
    ]
    effects += [("fail on", clusters, f": {cause}") for cause, clusters in forecast.fails.items()]
    for verb, clusters, detail in effects:
        if clusters:
            when = " once it is resumed" if all(map(release.is_paused_on, clusters)) else ""
            say(f"{name} would {verb} {listed(clusters, MAX_CLUSTERS_NAMED)}{when}{detail}")
    if forecast.unknown:
        note(f"Cannot tell whether the manifests of {name} would change: {forecast.unknown}")
