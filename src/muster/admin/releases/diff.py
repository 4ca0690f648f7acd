"""What applying a release would change on each cluster, compared with the works on the hub. It writes nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.admin.releases.record import Reach
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Document, Json, Object, ObjectMeta
from muster.api.placement import PLACEMENTS, Placement
from muster.api.release import Release
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases.diff import changes
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import valid_stamp
from muster.releases.targets import placement_spec
from muster.releases.variants import Render, Variants
from muster.runtime.tasks import map_concurrently
from muster.scheduling.explain import explain
from muster.scheduling.inputs import read_facts


@dataclass
class Preview:
    changed: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # The clusters, by their changes.
    same: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    failing: dict[str, list[str]] = field(default_factory=dict)  # By cause.


async def preview(
    hub: Client, release: Release, content: Variants, reach: Reach, *, show_secrets: bool
) -> Preview:
    chosen, result = {each.name: each for each in await _chosen(hub, release, reach)}, Preview()
    alike: dict[Hashable, tuple[Render | None, list[str]]] = {}  # One of each such group is read.
    for name in sorted(chosen.keys() | reach.works.keys()):
        if name not in chosen and name in release.spec.targets.keep:
            result.kept.append(name)
            continue
        try:
            tailoring = content.tailoring(chosen[name]) if name in chosen else None
        except MusterError as error:
            result.failing.setdefault(str(error), []).append(name)
            continue
        key = _holding(name, reach.works.get(name, [])), tailoring and tailoring.digest
        alike.setdefault(key, (tailoring, []))[1].append(name)

    async def compare(group: tuple[Render | None, list[str]]) -> None:
        tailoring, names = group
        old = await _manifests(hub, reach.works.get(names[0], []))
        lines = changes(old, content.manifests(tailoring) if tailoring else [], show_secrets=show_secrets)
        (result.changed.setdefault(lines, []) if lines else result.same).extend(names)

    await map_concurrently(compare, alike.values())
    result.changed = dict(
        sorted(((lines, sorted(x)) for lines, x in result.changed.items()), key=lambda x: x[1])
    )
    return result


async def _chosen(hub: Client, release: Release, reach: Reach) -> Sequence[ManagedCluster]:
    """For a count, the scheduler itself is asked."""
    if not release.spec.targets.count:
        return reach.eligible
    place = release.placement_name, release.metadata.namespace
    spec = placement_spec(release.spec.targets, await hub.list(CLUSTERS), reach.works)
    present = await hub.find(PLACEMENTS, *place) or Placement(ObjectMeta(*place), spec)
    accounts = explain(await read_facts(hub, replace(present, spec=spec))).clusters
    names = {each.cluster for each in accounts if each.chosen}
    return [each for each in reach.eligible if each.name in names]


def _holding(cluster: str, works: Sequence[Object]) -> Hashable:
    """Equal for clusters whose stamps prove that they hold the same."""
    stamps = [None if work.deleting else valid_stamp(work) for work in works]
    found = {(x.revision, x.digest) if x and len(x.parts) == len(works) else None for x in stamps}
    return cluster if None in found or len(found) > 1 else frozenset(found)


async def _manifests(hub: Client, works: Sequence[Object]) -> list[Json]:
    # A moved object's later copy counts.
    in_order = sorted(works, key=lambda work: (len(work.name), work.name))
    live = [await hub.find(WORKS.seen_as(Document), x.name, x.metadata.namespace) for x in in_order]
    return [
        manifest for work in live if work and not work.deleting for manifest in ReleaseWork(work).manifests
    ]
