"""Maintains a guard beside each plain or replica set's work that holds data, where the agent cannot check for data.

Watches works, and which agent each cluster has. A key is the guarded work's. See `works.data_guard`.
"""

from muster import clock
from muster.api.cluster import CLUSTERS
from muster.api.kept import KEPT
from muster.api.meta import Document, Object, object_key, split_key
from muster.api.release import RELEASE_NAMESPACE
from muster.api.work import APPLIED, KEEP_OBJECTS, WORK_SUMMARIES, WORKS, WorkSummary
from muster.hub.unchecked import UncheckedList
from muster.kube.absence import find_strictly
from muster.manifests.identity import Identity
from muster.releases import stamps
from muster.releases.kept import unchecked_entry
from muster.releases.release_work import ReleaseWork
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.works import spec_stamp
from muster.works.data_guard import (
    GUARD_OF,
    Guarded,
    app_name,
    guard_name,
    guard_spec,
    guarded_work,
    to_guard,
)
from muster.works.reports import applied_objects, current_conditions, identity_of
from muster.works.sealing import PLAIN, key_id_of
from muster.works.spec_stamp import Stamp, last_stamp
from muster.works.writer import Owner, WorkChange, WorkWriter

# OCM's agent reports a generation even if it has failed to let go of what that drops, and then tries again.
SETTLE_SECONDS = 10
_WHOLE = WORKS.seen_as(Document)


class DataGuards(Controller):
    name = "data-guards"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._kept = hub.client, self.needs(hub.informers.of(KEPT))
        self._writer = WorkWriter(hub.client, WORKS.seen_as(Object))
        self._reported: dict[str, tuple[object, float]] = {}  # By key: the work's version, and since when.
        self._clusters, self._works = hub.informers.of(CLUSTERS), hub.informers.of(WORK_SUMMARIES)
        self.watch(self._works, self._keys_of, when=_state)
        self.watch(
            self._clusters,
            lambda cluster: [
                key for work in self._works.by_namespace()[cluster.name] for key in self._keys_of(work)
            ],
            when=lambda cluster: (cluster.takes_work, key_id_of(cluster) == PLAIN),
        )

    async def reconcile(self, key: str) -> float | None:
        (name, cluster_name), since = split_key(key), self._reported.pop(key, None)
        cluster = self._clusters.get(cluster_name)
        if (
            cluster is None or not cluster.takes_work
        ):  # A cluster's removal protects every work's data itself.
            return None
        guard, work = await self._read(guard_name(name), cluster_name), await self._read(name, cluster_name)
        if guard and (
            guard.work.deleting
            or guarded_work(guard.work) != name
            or KEEP_OBJECTS in guard.work.metadata.annotations
        ):
            return None
        held = (
            {
                x: Guarded(body, guard.plurals[x[:2]])
                for x, body in zip(guard.objects, guard.manifests, strict=True)
            }
            if guard
            else {}
        )
        wanted: dict[Identity, Guarded] = {}
        if work and key_id_of(cluster) == PLAIN and _may_need_guard(work.work):
            wanted = to_guard(work.work, work.manifests, work.plurals, held)
        unchecked = UncheckedList(self._kept, app_name(name), RELEASE_NAMESPACE, cluster_name)
        if work and not work.work.deleting:
            await unchecked.remove(work.objects)
        leaving, delay = {x: entry for x, entry in held.items() if x not in wanted}, None
        if leaving and work:
            if work.work.deleting or APPLIED not in current_conditions(work.work):
                wanted, leaving = held | wanted, {}
            else:
                version = work.work.spec_version
                self._reported[key] = since = (
                    since if since and since[0] == version else (version, clock.now())
                )
                if (delay := since[1] + SETTLE_SECONDS - clock.now()) > 0:
                    wanted, leaving = held | wanted, {}
        # An object that the work still has, or whose deletion nobody has asked for, is orphaned before it is dropped.
        staying = set(work.objects) if work else set()
        orphaned = {x: entry for x, entry in leaving.items() if x in staying or not entry.is_to_be_deleted}
        executor = next((x.spec.get("executor") for x in (work, guard) if x), None)
        spec = guard_spec([x for _, x in sorted((wanted | leaving).items())], orphaned.values(), executor)
        if guard is None:
            if wanted and work and not work.work.deleting:
                change = WorkChange(spec, annotations={GUARD_OF: name}, stamp=Stamp.of(spec, 1))
                await self._writer.create(
                    guard_name(name), cluster_name, change, Owner(name, guarded_work, "the hub")
                )
        elif last_stamp(guard.work) != (stamp := Stamp.of(spec, guard.work.metadata.generation)):
            await self._writer.update(guard.document, WorkChange(spec, stamp=stamp))
        elif leaving and _has_let_go(guard, orphaned):
            lost = [x for which, x in orphaned.items() if which not in staying and which not in guard.absent]
            await unchecked.add([unchecked_entry(x.manifest, x.plural) for x in lost])
            if wanted:
                spec = guard_spec([x for _, x in sorted(wanted.items())], (), executor)
                await self._writer.update(guard.document, WorkChange(spec, stamp=Stamp.of(spec, 0)))
            else:
                await self._writer.delete(guard.document, "its work has no data left to guard")
        return delay if delay and delay > 0 else None

    async def _read(self, name: str, cluster: str) -> ReleaseWork | None:
        found = await find_strictly(self._client, _WHOLE, name, cluster)
        return await ReleaseWork.read(self._client, found) if found else None

    def _keys_of(self, work: WorkSummary) -> list[str]:
        namespace = work.metadata.namespace
        if name := guarded_work(work):
            return [object_key(name, namespace)]
        if not _may_need_guard(work):
            return []
        cluster = self._clusters.get(namespace)
        is_at_risk = cluster and work.status.conditions and key_id_of(cluster) == PLAIN
        return [work.key] if is_at_risk or self._works.get(guard_name(work.name), namespace) else []


def _may_need_guard(work: Object) -> bool:
    """The works of releases and add-ons have orphaning rules instead."""
    return not (stamps.owner_of(work) or spec_stamp.STAMP in work.metadata.annotations)


def _has_let_go(guard: ReleaseWork, orphaned: dict[Identity, Guarded]) -> bool:
    """OCM's agent gives up an object only while applying it."""
    entries = guard.work.status.resource_status.manifests
    unknown = {identity_of(entry.resource_meta) for entry in entries if not entry.resource_meta.resource}
    done = applied_objects(guard.work) | guard.absent | unknown
    return APPLIED in current_conditions(guard.work) and all(
        (group, kind, namespace, name) in done or (group, kind, "", name) in done
        for group, kind, namespace, name in orphaned
    )


def _state(work: WorkSummary) -> object:
    applied = current_conditions(work).get(APPLIED)
    return work.spec_version, work.deleting, work.metadata.annotations, applied and applied.status
