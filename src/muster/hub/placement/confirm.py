"""Asking the API server before anything is taken out of a decision.

Each cache lags on its own. A placement's edit can be seen before the binding, set or labels that were made
ready for it, and acting on that would uninstall workloads. Additions need no such care.
"""

from collections.abc import Collection, Sequence

from muster.api.placement import (
    DECISIONS,
    PLACEMENT_LABEL,
    PLACEMENTS,
    Placement,
    PlacementDecision,
    placement_label,
)
from muster.hub.placement.tracking import Tracker, sliced
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.tasks import gather_all
from muster.scheduling.candidates import Aspect
from muster.scheduling.groups import Choice
from muster.scheduling.inputs import read_fleet
from muster.scheduling.pages import Page, clusters_in
from muster.scheduling.scheduler import Facts


class Stale(Conflict):
    """The server knows something that a cache does not yet. The pass is tried again."""

    def __init__(self, what: str) -> None:
        super().__init__(409, {"message": f"the cache is behind the API server on {what}"})


def at_stake(facts: Facts, choice: Choice) -> set[str]:
    """The clusters that the choice drops and, where places are limited, the newcomers that may be the cause."""
    before, after = facts.previous.scores.keys(), choice.scores.keys()
    dropped = before - after
    limited = facts.placement.spec.number_of_clusters is not None
    return before ^ after if dropped and limited else dropped


def takes_out(stored: Sequence[PlacementDecision], pages: Sequence[Page]) -> bool:
    """Whether any decision would lose a cluster, if only to another."""
    wanted = {page.name: page.clusters for page in pages}
    return any(not clusters_in([one]) <= wanted.get(one.name, set()) for one in stored)


async def confirm_decisions(
    client: Client, placement: Placement, stored: Sequence[PlacementDecision]
) -> None:
    """Raises Stale unless the placement and its decisions are as they were seen."""
    meta, label = placement.metadata, placement_label(placement.name)

    async def same_placement() -> None:
        live = await client.find(PLACEMENTS, meta.name, meta.namespace)
        if not live or live.frozen or (live.metadata.uid, live.spec) != (meta.uid, placement.spec):
            raise Stale("the placement")

    async def same_decisions() -> None:
        live = await client.list(DECISIONS, meta.namespace, labels=f"{PLACEMENT_LABEL}={label}")
        seen = [one for one in stored if one.metadata.labels.get(PLACEMENT_LABEL) == label]
        if {x.name: x.metadata for x in live} != {x.name: x.metadata for x in seen}:
            raise Stale("the placement's decisions")

    await gather_all(same_placement(), same_decisions())


async def confirm_clusters(client: Client, tracker: Tracker, facts: Facts, names: Collection[str]) -> None:
    """Raises Stale unless the placement's sets, and the standing of these clusters, are as they were seen."""
    fleet = await read_fleet(client, facts.placement, names, with_scores=Aspect.SCORES in tracker.reads)
    if fleet.scope(facts.placement) != facts.scope:
        raise Stale("the cluster sets or their bindings")
    async for name in sliced(names):
        chosen = name in facts.previous.scores
        seen, _ = tracker.standing(facts.scope, facts.everyone.get(name), chosen, facts.now)
        live, _ = tracker.standing(facts.scope, fleet.candidates.get(name), chosen, facts.now)
        if seen != live:
            raise Stale(f"the cluster {name}")
