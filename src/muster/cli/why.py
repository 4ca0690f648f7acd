"""why: explains a Placement's choice of clusters."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import Table, say
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.placement import Placement
    from muster.kube.client import Client
    from muster.scheduling.explain import ClusterExplanation


def register(commands: Commands) -> None:
    command(commands, "why", why, "muster why production\nmuster why production edge1 -n shop")


class WhyOptions(HubOptions):
    placement: str = option(metavar="PLACEMENT", type=text, help="the Placement's name")
    cluster: str | None = option(metavar="CLUSTER", type=text, nargs="?", help="only this cluster, in detail")
    namespace: str | None = option(
        "-n",
        "--namespace",
        type=text,
        metavar="NS",
        help="the Placement's namespace, if several have that name",
    )


async def why(options: WhyOptions) -> None:
    """Show why a Placement chooses or excludes clusters.

    It runs the scheduler on the hub's current objects, and changes nothing.
    """
    from muster.api.cluster import CLUSTERS
    from muster.cli.connect import hub_client
    from muster.scheduling.explain import explain
    from muster.scheduling.inputs import read_facts

    async with hub_client(options, options.namespace) as hub:
        placement = await _find_placement(hub, options.placement, options.namespace)
        explanation = explain(await read_facts(hub, placement))
        wanted = next(
            (cluster for cluster in explanation.clusters if cluster.cluster == options.cluster), None
        )
        if options.cluster and not wanted:
            if await hub.find(CLUSTERS, options.cluster):
                say(f"{options.cluster} is being deleted, so no Placement chooses it.")
                return
            raise MusterError(f"there is no cluster {options.cluster}; see `muster get clusters`")
    say(f"Placement {placement.key}: " + "\n".join(explanation.summary) + "\n")
    if wanted:
        _print_cluster(wanted)
    else:
        Table().print([("CLUSTER", "CHOSEN", "RANK", "SCORE", "WHY"), *map(_table_row, explanation.clusters)])


async def _find_placement(hub: "Client", name: str, namespace: str | None) -> "Placement":
    from muster.api.placement import PLACEMENTS

    found = [placement for placement in await hub.list(PLACEMENTS, namespace or "") if placement.name == name]
    if not found:
        where = f" in namespace {namespace}" if namespace else ""
        raise MusterError(f"there is no Placement {name}{where}; see `muster get placements`")
    if len(found) > 1:
        namespaces = ", ".join(placement.metadata.namespace for placement in found[:10])
        raise UsageError(f"several namespaces have a Placement {name} ({namespaces}); choose one with -n")
    return found[0]


def _chosen(explained: "ClusterExplanation") -> str:
    stored = "yes" if explained.decided else "no"
    if explained.chosen == explained.decided:
        return stored
    return f"{stored} (would {'join' if explained.chosen else 'leave'})"


def _table_row(explained: "ClusterExplanation") -> tuple[object, ...]:
    total = "-" if explained.total is None else explained.total
    return explained.cluster, _chosen(explained), explained.rank or "-", total, "; ".join(explained.reasons)


def _print_cluster(explained: "ClusterExplanation") -> None:
    rows: list[tuple[str, object]] = [("Cluster:", explained.cluster), ("Chosen:", _chosen(explained))]
    rows += [("" if index else "Why:", reason) for index, reason in enumerate(explained.reasons)]
    if explained.rank:
        rows += [("Rank:", explained.rank), ("Score:", explained.total)]
    Table().print(rows)
    if explained.scores:
        scores = [
            (term.prioritizer, term.score, term.weight, term.score * term.weight) for term in explained.scores
        ]
        Table("  ").print([("PRIORITIZER", "SCORE", "WEIGHT", "POINTS"), *scores])
