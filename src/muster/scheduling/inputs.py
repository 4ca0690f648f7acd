"""Reads the scheduler's input from the API server, for callers that have no caches or cannot trust them."""

import asyncio
from collections.abc import Collection, Sequence

from muster import clock
from muster.api.cluster import (
    CLUSTERS,
    SET_BINDINGS,
    SETS,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
)
from muster.api.placement import DECISIONS, SCORES, AddOnPlacementScore, Placement
from muster.kube.client import Client
from muster.runtime.cache import Cache
from muster.runtime.tasks import map_concurrently
from muster.scheduling.candidates import ClusterAspect
from muster.scheduling.facts import PlacementFacts, facts_for
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.rules import Misconfigured, compile_rules
from muster.scheduling.usage import ClusterUsage

MAX_SINGLE_READS = 50  # Beyond this, one list is cheaper.


async def read_facts(client: Client, placement: Placement) -> PlacementFacts:
    """Reads scores, and other namespaces' decisions, only for a placement that depends on them."""
    try:
        rules = compile_rules(placement.spec)
        uses_scores = ClusterAspect.SCORES in rules.depends_on
        uses_balance = any(prioritizer.name == "Balance" for prioritizer in rules.prioritizers)
    except Misconfigured:
        uses_scores = uses_balance = False
    fleet = await read_fleet(client, placement, None, with_scores=uses_scores)
    decisions = await client.list(DECISIONS, "" if uses_balance else placement.metadata.namespace)
    return facts_for(placement, fleet, ClusterUsage(cache_of(decisions)), clock.now())


async def read_fleet(
    client: Client, placement: Placement, names: Collection[str] | None, *, with_scores: bool
) -> FleetView:
    """Reads the placement's sets and at least the named clusters; None means all."""
    read_singly = names is not None and len(names) <= MAX_SINGLE_READS
    single_names = list(filter(_is_object_name, names or ())) if read_singly else []

    async def read_clusters() -> Sequence[ManagedCluster | None]:
        if read_singly:
            return await map_concurrently(lambda name: client.find(CLUSTERS, name), single_names)
        return await client.list(CLUSTERS)

    async def read_scores() -> Sequence[AddOnPlacementScore]:
        if not with_scores:
            return []
        lists = await map_concurrently(
            lambda namespace: client.list(SCORES, namespace), single_names if read_singly else [""]
        )
        return [score for scores in lists for score in scores]

    async def read_sets() -> tuple[Cache[ManagedClusterSet], Cache[ManagedClusterSetBinding]]:
        bindings = await client.list(SET_BINDINGS, placement.metadata.namespace)
        sets = await map_concurrently(lambda binding: client.find(SETS, binding.name), bindings)
        return cache_of(sets), cache_of(bindings)

    clusters, (sets, bindings), scores = await asyncio.gather(read_clusters(), read_sets(), read_scores())
    return FleetView(cache_of(clusters), sets, bindings, cache_of(scores))


def _is_object_name(text: str) -> bool:
    """A decision that was edited by hand can name anything."""
    return text not in ("", ".", "..") and "/" not in text and "%" not in text
