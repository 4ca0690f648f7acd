"""why: what a Placement makes of each cluster."""

from typing import TYPE_CHECKING

from muster.cli.options import Commands, LegacyOptions, add_hub, command, text
from muster.cli.output import Table, say
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.placement import Placement
    from muster.kube.client import Client
    from muster.scheduling.explain import Account


def register(commands: Commands) -> None:
    parser = command(commands, "why", why, "muster why production\nmuster why production edge1 -n shop")
    parser.add_argument("placement", metavar="PLACEMENT", type=text, help="the Placement's name")
    parser.add_argument("cluster", metavar="CLUSTER", type=text, nargs="?", help="only this one, in detail")
    parser.add_argument(
        "-n", "--namespace", type=text, metavar="NS", help="its namespace, if several have one of that name"
    )
    add_hub(parser)


async def why(options: LegacyOptions) -> None:
    """Show why a Placement chooses or excludes clusters.

    It runs the scheduler on the hub's current objects, and changes nothing.
    """
    from muster.api.cluster import CLUSTERS
    from muster.cli.connect import hub_client
    from muster.scheduling.explain import explain
    from muster.scheduling.inputs import read_facts

    async with hub_client(options) as hub:
        placement = await _find(hub, options.placement, options.namespace)
        explanation = explain(await read_facts(hub, placement))
        account = next((each for each in explanation.clusters if each.cluster == options.cluster), None)
        if options.cluster and not account:
            if await hub.find(CLUSTERS, options.cluster):
                say(f"{options.cluster} is being deleted, so no Placement chooses it.")
                return
            raise MusterError(f"there is no cluster {options.cluster}; see `muster get clusters`")
    say(f"Placement {placement.key}: " + "\n".join(explanation.summary) + "\n")
    if account:
        _show_one(account)
    else:
        rows = [
            (x.cluster, _chosen(x), x.rank or "-", "-" if x.total is None else x.total, "; ".join(x.reasons))
            for x in explanation.clusters
        ]
        Table().print([("CLUSTER", "CHOSEN", "RANK", "SCORE", "WHY"), *rows])


async def _find(hub: "Client", name: str, namespace: str | None) -> "Placement":
    from muster.api.placement import PLACEMENTS

    found = [each for each in await hub.list(PLACEMENTS, namespace or "") if each.name == name]
    if not found:
        where = f" in namespace {namespace}" if namespace else ""
        raise MusterError(f"there is no Placement {name}{where}; see `muster get placements`")
    if len(found) > 1:
        namespaces = ", ".join(each.metadata.namespace for each in found[:10])
        raise UsageError(f"several namespaces have a Placement {name} ({namespaces}); choose one with -n")
    return found[0]


def _chosen(account: "Account") -> str:
    stored = "yes" if account.decided else "no"
    return (
        stored
        if account.chosen == account.decided
        else f"{stored} (would {'join' if account.chosen else 'leave'})"
    )


def _show_one(account: "Account") -> None:
    rows: list[tuple[str, object]] = [("Cluster:", account.cluster), ("Chosen:", _chosen(account))]
    rows += [("" if at else "Why:", reason) for at, reason in enumerate(account.reasons)]
    if account.rank:
        rows += [("Rank:", account.rank), ("Score:", account.total)]
    Table().print(rows)
    if account.terms:
        terms = [
            (each.prioritizer, each.score, each.weight, each.score * each.weight) for each in account.terms
        ]
        Table("  ").print([("PRIORITIZER", "SCORE", "WEIGHT", "POINTS"), *terms])
