"""label."""

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, names, option, text
from muster.cli.output import say
from muster.cli.release.flags import MAX_CLUSTERS_NAMED
from muster.errors import UsageError
from muster.text import listed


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


async def label(options: LabelOptions) -> None:
    """Set or remove labels of clusters.

    Releases and placements follow at once, so this can deliver or remove applications.
    """
    from muster.admin.cluster_selection import label_clusters, select_clusters
    from muster.cli.connect import hub_client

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
    async with hub_client(options) as hub:
        selected = await select_clusters(hub, clusters or None, options.selector or "")
        await label_clusters(hub, selected, changes)
    say(f"Labelled {listed((cluster.name for cluster in selected), MAX_CLUSTERS_NAMED)}")
