"""Checks the caches against the API server before a cluster is removed from a decision.

Each cache lags on its own. A placement's edit can be seen before the binding, set or labels that were prepared
for it, and acting on that would uninstall workloads. Additions need no such check.
"""

from collections.abc import Collection, Sequence
from itertools import islice

from muster.api.placement import (
    DECISIONS,
    PLACEMENT_LABEL,
    PLACEMENTS,
    Placement,
    PlacementDecision,
    placement_label,
)
from muster.hub.placement.tracker import PlacementTracker
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.cpu import CpuJob
from muster.runtime.tasks import gather_all
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.groups import PlacementChoice
from muster.scheduling.inputs import read_fleet
from muster.scheduling.pages import DecisionPage, clusters_in


class StaleCache(Conflict):
    """A cache is behind the API server. The reconcile is retried."""

    def __init__(self, subject: str) -> None:
        super().__init__(409, {"message": f"the cache is behind the API server on {subject}"})


def clusters_to_confirm(facts: PlacementFacts, choice: PlacementChoice) -> set[str]:
    """The clusters that the choice drops and, with numberOfClusters, the new ones that may displace them."""
    before, after = facts.previous.scores.keys(), choice.scores.keys()
    dropped = before - after
    limited = facts.placement.spec.number_of_clusters is not None
    return before ^ after if dropped and limited else dropped


def removes_clusters(stored: Sequence[PlacementDecision], pages: Sequence[DecisionPage]) -> bool:
    """Whether any decision would lose a cluster, if only to another decision."""
    wanted = {page.name: page.clusters for page in pages}
    return any(not clusters_in([decision]) <= wanted.get(decision.name, set()) for decision in stored)


async def confirm_decisions(
    client: Client, placement: Placement, stored: Sequence[PlacementDecision]
) -> None:
    """Raises StaleCache unless the placement and its decisions are as cached."""
    meta, label = placement.metadata, placement_label(placement.name)

    async def check_placement() -> None:
        live = await client.find(PLACEMENTS, meta.name, meta.namespace)
        if not live or live.frozen or (live.metadata.uid, live.spec) != (meta.uid, placement.spec):
            raise StaleCache("the placement")

    async def check_decisions() -> None:
        live = await client.list(DECISIONS, meta.namespace, labels=f"{PLACEMENT_LABEL}={label}")
        cached = {
            decision.name: decision.metadata
            for decision in stored
            if decision.metadata.labels.get(PLACEMENT_LABEL) == label
        }
        if {decision.name: decision.metadata for decision in live} != cached:
            raise StaleCache("the placement's decisions")

    await gather_all(check_placement(), check_decisions())


async def confirm_clusters(
    client: Client, tracker: PlacementTracker, facts: PlacementFacts, names: Collection[str], job: CpuJob
) -> None:
    """Raises StaleCache unless the placement's sets, and all that it uses of these clusters, are as cached."""
    fleet = await read_fleet(client, facts.placement, names, with_scores=tracker.uses_scores)
    if fleet.scope(facts.placement) != facts.scope:
        raise StaleCache("the cluster sets or their bindings")

    def is_stale(name: str) -> bool:
        chosen = name in facts.previous.scores
        cached, _ = tracker.fingerprint(facts.scope, facts.candidates.get(name), chosen, facts.now)
        live, _ = tracker.fingerprint(facts.scope, fleet.candidates.get(name), chosen, facts.now)
        return cached != live

    if stale := await job.run(lambda: list(islice(filter(is_stale, names), 1))):
        raise StaleCache(f"the cluster {stale[0]}")
