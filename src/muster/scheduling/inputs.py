"""Reads the scheduler's inputs from the API server, for those who keep no caches or cannot trust them."""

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
from muster.api.placement import (
    DECISIONS,
    SCORES,
    AddOnPlacementScore,
    Placement,
)
from muster.kube.client import Client
from muster.runtime.cache import Cache
from muster.runtime.tasks import map_concurrently
from muster.scheduling.candidates import Aspect
from muster.scheduling.facts import facts_for
from muster.scheduling.fleet import Fleet, cache_of
from muster.scheduling.rules import Misconfigured, compile_rules
from muster.scheduling.scheduler import Facts
from muster.scheduling.usage import Usage

MAX_SINGLE_READS = 50  # Beyond this, one list is cheaper.


async def read_facts(client: Client, placement: Placement) -> Facts:
    """Reads scores, and other namespaces' decisions, only for a placement that depends on them."""
    try:
        rules = compile_rules(placement.spec)
        scored = Aspect.SCORES in rules.reads
        balanced = any(each.name == "Balance" for each in rules.prioritizers)
    except Misconfigured:
        scored = balanced = False
    fleet = await read_fleet(client, placement, None, with_scores=scored)
    usage = Usage(cache_of(await client.list(DECISIONS, "" if balanced else placement.metadata.namespace)))
    return facts_for(placement, fleet, usage, clock.now())


async def read_fleet(
    client: Client, placement: Placement, names: Collection[str] | None, *, with_scores: bool
) -> Fleet:
    """What the server holds now, with at least the named clusters; None means all."""
    few = None if names is None or len(names) > MAX_SINGLE_READS else [x for x in names if _is_name(x)]

    async def clusters() -> Sequence[ManagedCluster | None]:
        if few is None:
            return await client.list(CLUSTERS)
        return await map_concurrently(lambda name: client.find(CLUSTERS, name), few)

    async def scores() -> Sequence[AddOnPlacementScore]:
        namespaces = [] if not with_scores else [""] if few is None else few
        return [
            x
            for found in await map_concurrently(lambda name: client.list(SCORES, name), namespaces)
            for x in found
        ]

    async def bound() -> tuple[Cache[ManagedClusterSet], Cache[ManagedClusterSetBinding]]:
        bindings = await client.list(SET_BINDINGS, placement.metadata.namespace)
        return cache_of(await map_concurrently(lambda x: client.find(SETS, x.name), bindings)), cache_of(
            bindings
        )

    members, (sets, bindings), scored = await asyncio.gather(clusters(), bound(), scores())
    return Fleet(cache_of(members), sets, bindings, cache_of(scored))


def _is_name(text: str) -> bool:
    """A decision that was edited by hand can name anything."""
    return text not in ("", ".", "..") and "/" not in text and "%" not in text
