"""What applying a release would change on each cluster, compared with the works on the hub. It writes nothing."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from muster.admin.releases import control
from muster.admin.releases.record import ReleaseRequest, ResolvedTargets, desired_spec, resolve_targets
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Document, Json, Object, ObjectMeta
from muster.api.placement import PLACEMENTS, Placement
from muster.api.release import Release
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases.diff import diff_manifests
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import valid_stamp
from muster.releases.targets import placement_spec
from muster.releases.variants import Render
from muster.runtime.tasks import map_concurrently
from muster.scheduling.explain import explain
from muster.scheduling.inputs import read_facts


class RenderFailure(NamedTuple):
    reason: str
    message: str


@dataclass
class ReleaseDiff:
    """The names of the clusters, grouped by what would happen to them."""

    changed: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # By the lines of their diff.
    unchanged: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # Not selected, but not pruned either.
    failing: dict[RenderFailure, list[str]] = field(default_factory=dict)


async def diff_release(hub: Client, request: ReleaseRequest, *, show_secrets: bool) -> ReleaseDiff:
    old = None
    with suppress(control.ReleasesNotServed):
        old = await control.find(hub, request.name, request.namespace)
    resolved = await resolve_targets(hub, request)
    release = Release(ObjectMeta(request.name, request.namespace), desired_spec(request, old, resolved))
    selected = {cluster.name: cluster for cluster in await _selected_clusters(hub, release, resolved)}
    result = ReleaseDiff()
    # Clusters that have the same and would get the same. Only one cluster's works are read for each group.
    groups: dict[Hashable, tuple[Render | None, list[str]]] = {}
    for name in sorted(selected.keys() | resolved.works.keys()):
        if name not in selected and name in release.spec.targets.keep:
            result.kept.append(name)
            continue
        try:
            render = request.content.render(selected[name]) if name in selected else None
        except MusterError as error:
            result.failing.setdefault(RenderFailure(error.reason, str(error)), []).append(name)
            continue
        key = _content_key(name, resolved.works.get(name, [])), render and render.digest
        groups.setdefault(key, (render, []))[1].append(name)

    async def compare(group: tuple[Render | None, list[str]]) -> None:
        render, names = group
        before = await _read_manifests(hub, resolved.works.get(names[0], []))
        after = request.content.manifests(render) if render else []
        lines = diff_manifests(before, after, show_secrets=show_secrets)
        (result.changed.setdefault(lines, []) if lines else result.unchanged).extend(names)

    await map_concurrently(compare, groups.values())
    result.changed = dict(sorted(result.changed.items(), key=lambda entry: min(entry[1])))
    return result


async def _selected_clusters(
    hub: Client, release: Release, resolved: ResolvedTargets
) -> Sequence[ManagedCluster]:
    """With a count, this runs the scheduler to predict its choice."""
    if not release.spec.targets.count:
        return resolved.eligible
    name, namespace = release.placement_name, release.metadata.namespace
    spec = placement_spec(release.spec.targets, await hub.list(CLUSTERS), resolved.works)
    placement = await hub.find(PLACEMENTS, name, namespace) or Placement(ObjectMeta(name, namespace), spec)
    explanation = explain(await read_facts(hub, replace(placement, spec=spec)))
    chosen = {entry.cluster for entry in explanation.clusters if entry.chosen}
    return [cluster for cluster in resolved.eligible if cluster.name in chosen]


def _content_key(cluster: str, works: Sequence[Object]) -> Hashable:
    """Equal for clusters whose stamps prove that their works have the same manifests."""
    stamps = [None if work.deleting else valid_stamp(work) for work in works]
    versions = {
        (stamp.revision, stamp.digest) if stamp and len(stamp.parts) == len(works) else None
        for stamp in stamps
    }
    return cluster if None in versions or len(versions) > 1 else frozenset(versions)


async def _read_manifests(hub: Client, works: Sequence[Object]) -> list[Json]:
    manifests: list[Json] = []
    # In the order of their numbers: of an object that is moving between works, the later copy counts.
    for work in sorted(works, key=lambda work: (len(work.name), work.name)):
        live = await hub.find(WORKS.seen_as(Document), work.name, work.metadata.namespace)
        if live and not live.deleting:
            manifests += ReleaseWork(live).manifests
    return manifests
