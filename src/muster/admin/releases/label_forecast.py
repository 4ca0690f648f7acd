"""Predicts what a change to clusters' labels does to the releases, by running the scheduler. It writes nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedCluster
from muster.api.meta import ObjectMeta
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES, Placement
from muster.api.release import RELEASES, Release
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.releases import store
from muster.releases.targets import admits, placement_spec
from muster.releases.variants import Variants
from muster.runtime.tasks import map_concurrently
from muster.scheduling.facts import facts_for
from muster.scheduling.filters import ClusterFilter
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.rules import Misconfigured, compile_rules
from muster.scheduling.scheduler import schedule
from muster.scheduling.usage import ClusterUsage

_Clusters = Mapping[str, ManagedCluster]


@dataclass
class ReleaseForecast:
    """The clusters, by what would happen to one release on them."""

    release: Release
    arrives: list[str]
    leaves: list[str]
    changes: list[str] = field(default_factory=list)  # A placeholder or a patch gives other manifests.
    fails: dict[str, list[str]] = field(default_factory=dict)  # By the cause.
    unknown: str = ""  # Why `changes` and `fails` could not be worked out.


async def forecast_labels(
    hub: Client, clusters: Sequence[ManagedCluster], changes: Mapping[str, str | None]
) -> list[ReleaseForecast]:
    """Only the releases that would be affected. Raises Forbidden if the user may not read what that takes."""
    relabelled = {
        cluster.name: new for cluster in clusters if (new := _relabelled(cluster, changes)) != cluster
    }
    releases = await _releases(hub)
    if not releases or not relabelled:
        return []
    before = {cluster.name: cluster for cluster in await hub.list(CLUSTERS)}
    after = before | relabelled
    select_before, select_after = await _selectors(hub, before, after)

    async def forecast(release: Release) -> ReleaseForecast:
        old, new, targets = select_before(release), select_after(release), release.spec.targets
        result = ReleaseForecast(release, sorted(new - old), sorted(old - new - set(targets.keep)))
        if rendered := sorted((new & relabelled.keys()) | (new - old)):
            try:
                _compare_renders(result, await _content(hub, release), rendered, before, after)
            except MusterError as error:
                result.unknown = str(error)
        return result

    found = await map_concurrently(forecast, releases, limit=4)
    return [result for result in found if result != ReleaseForecast(result.release, [], [])]


async def releases_for(hub: Client, cluster: str) -> list[Release]:
    """Those that select the cluster, whether or not the hub has got to it."""
    if not (releases := await _releases(hub)):
        return []
    (select,) = await _selectors(hub, {found.name: found for found in await hub.list(CLUSTERS)})
    return [release for release in releases if cluster in select(release)]


async def _releases(hub: Client) -> list[Release]:
    with suppress(NotFound):  # A hub with only OCM's kinds.
        return [release for release in await hub.list(RELEASES) if not release.deleting]
    return []


async def _selectors(hub: Client, *fleets: _Clusters) -> list[Callable[[Release], set[str]]]:
    """For each state of the clusters, the first of which is the present one, a function that gives a release's."""
    sets, bindings, scores = (
        cache_of(await hub.list(SETS)),
        cache_of(await hub.list(SET_BINDINGS)),
        cache_of(await hub.list(SCORES)),
    )
    placements, usage = (
        cache_of(await hub.list(PLACEMENTS)),
        ClusterUsage(cache_of(await hub.list(DECISIONS))),
    )

    def select(fleet: FleetView, clusters: _Clusters, release: Release) -> set[str]:
        name, namespace, targets = release.placement_name, release.metadata.namespace, release.spec.targets
        placement = placements.get(name, namespace)
        if placement is None and targets.placement:
            return set()
        placement = placement or Placement(
            ObjectMeta(name, namespace), placement_spec(targets, fleets[0].values(), ())
        )
        return _selected(release, placement, fleet, clusters, usage)

    return [
        partial(select, FleetView(cache_of(found.values()), sets, bindings, scores), found)
        for found in fleets
    ]


def _relabelled(cluster: ManagedCluster, changes: Mapping[str, str | None]) -> ManagedCluster:
    labels = {
        key: value for key, value in {**cluster.metadata.labels, **changes}.items() if value is not None
    }
    return replace(cluster, metadata=replace(cluster.metadata, labels=labels))


def _selected(
    release: Release, placement: Placement, fleet: FleetView, clusters: _Clusters, usage: ClusterUsage
) -> set[str]:
    facts = facts_for(placement, fleet, usage, clock.now())
    choice = facts.previous
    if not placement.frozen:
        with suppress(Misconfigured):  # Its decisions then stay as they are.
            choice = schedule(ClusterFilter(compile_rules(placement.spec)), facts).choice
    chosen = (clusters[name] for name in choice.scores if name in clusters)
    return {cluster.name for cluster in filter(admits(release.spec.targets), chosen) if cluster.takes_work}


async def _content(hub: Client, release: Release) -> Variants:
    status = release.status
    for revision in status.history:
        if revision.number == status.target_revision:
            return Variants(await store.load(hub, release.name, release.metadata.namespace, revision.digest))
    raise MusterError("it has no revision yet")


def _compare_renders(
    result: ReleaseForecast, content: Variants, clusters: Sequence[str], before: _Clusters, after: _Clusters
) -> None:
    arriving = set(result.arrives)
    for name in clusters:
        old, new = (_render(content, found.get(name, after[name])) for found in (before, after))
        if isinstance(new, MusterError):
            if name in arriving or not isinstance(old, MusterError):
                result.fails.setdefault(str(new), []).append(name)
        elif name not in arriving and old != new:
            result.changes.append(name)


def _render(content: Variants, cluster: ManagedCluster) -> str | MusterError:
    try:
        return content.render(cluster).digest
    except MusterError as error:
        return error
