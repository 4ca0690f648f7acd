"""Keeps one work of each ManifestWorkReplicaSet on every cluster that its placements choose.

It watches replica sets, their placements and decisions, their works, and whether clusters take work.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from muster import clock
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.replicaset import (
    REPLICA_SET_FINALIZER,
    REPLICA_SET_LABEL,
    REPLICA_SETS,
    ManifestWorkReplicaSet,
    ReplicaSetSpec,
    ReplicaSetStatus,
)
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.hub.decisions import Decisions
from muster.hub.pacing import GATHER_SECONDS_PER_WORK, MAX_TIMER_SECONDS
from muster.hub.replicasets.delivery import Delivery, Works
from muster.hub.replicasets.plan import Plan, make_plan
from muster.hub.replicasets.removal import Removal
from muster.hub.replicasets.status import status_of, status_while_deleting, status_without_spec
from muster.kube.errors import Conflict, KubeError, NotFound
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all
from muster.scheduling.selection import PlacementId, Selection, placement_id
from muster.works.template import Template


@dataclass
class _Memory:
    uid: str
    removal: Removal
    delivery: Delivery | None = None
    generation: int = 0
    size: int = 0


class ReplicaSets(Controller):
    name = "replicasets"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._hub = hub
        self._memories: dict[str, _Memory] = {}
        self._sets = self.watch(hub.informers.of(REPLICA_SETS), when=_intent)
        self._sets_by_label = self._sets.index("label", lambda each: [each.label])
        self._sets_by_placement = self._sets.index("placement", _placements)
        self._works = self.needs(hub.informers.of(WORK_SUMMARIES))
        self._works_by_owner = self._works.index("replica set", _owner)
        self._works_by_cluster = self._works.by_namespace()
        self._works.listen(self._work_changed)
        self._decisions = Decisions(hub)
        self._decisions.wake(self, self._following)
        self._clusters = self.watch(hub.informers.of(CLUSTERS), self._reaching, when=lambda x: x.takes_work)

    async def reconcile(self, key: str) -> float | None:
        replica_set = self._sets.get(key)
        if replica_set is None:  # Absence is no order to delete. The finalizer is what removes works.
            self._memories.pop(key, None)
            return None
        memory = self._memories.get(key)
        if memory is None or memory.uid != replica_set.metadata.uid:
            memory = _Memory(replica_set.metadata.uid, Removal(self._hub, self._decisions))
            self._memories[key] = memory
        if replica_set.deleting:
            return await self._finalize(replica_set, memory.removal)
        replica_set = await self._sets.add_finalizers(replica_set, REPLICA_SET_FINALIZER)
        if replica_set.spec is None:
            await self._report(replica_set, status_without_spec(replica_set))
            return None
        return await self._roll_out(replica_set, replica_set.spec, memory)

    async def _roll_out(
        self, replica_set: ManifestWorkReplicaSet, spec: ReplicaSetSpec, memory: _Memory
    ) -> float | None:
        meta, delivery = replica_set.metadata, self._delivery(replica_set, spec, memory)

        def still_wanted() -> bool:
            latest = self._sets.get(replica_set.key)
            return bool(
                latest and (latest.metadata.uid, latest.metadata.generation) == (meta.uid, meta.generation)
            )

        def select() -> list[Selection]:
            return [self._decisions.of(ref.name, meta.namespace) for ref in spec.placement_refs]

        def plan_for(selections: Sequence[Selection], works: Works) -> Plan:
            targets = {cluster: delivery.target(cluster, works) for cluster in _chosen(selections)}
            return make_plan(spec.placement_refs, selections, targets, clock.now())

        async def remove() -> None:
            kept.update(await memory.removal.of_unchosen(replica_set, selections, works, still_wanted))
            await memory.removal.of_duplicates(replica_set, delivery.template, works)

        if delivery.template.ruled:
            await delivery.read_rules(_chosen(select()), self._works_of(replica_set))
        selections, works = select(), self._works_of(replica_set)
        plan = plan_for(selections, works)
        writes, memory.size = delivery.writes(replica_set, plan, works), len(plan.targets)
        kept: dict[str, str] = {}
        trouble = None
        try:
            await gather_all(delivery.send(writes, still_wanted), remove())
        except KubeError as error:  # One cluster's trouble must not hide how the others are doing.
            trouble = error
        if writes:
            plan = plan_for(selections, self._works_of(replica_set))
        if still_wanted():
            cause = "" if trouble is None or isinstance(trouble, Conflict | NotFound) else str(trouble)
            await self._report(replica_set, status_of(replica_set, plan, kept, cause))
        if trouble:
            raise trouble
        if writes and set(plan.start) - writes.keys():  # A refusal can free a turn, and brings no event.
            return 0.1
        timers = [track.step.recheck for track in plan.tracks]
        timers += [delivery.refusals.recheck(), memory.removal.recheck()]
        soonest = min((each for each in timers if each is not None), default=None)
        return None if soonest is None else min(soonest, MAX_TIMER_SECONDS)

    async def _finalize(self, replica_set: ManifestWorkReplicaSet, removal: Removal) -> float | None:
        if REPLICA_SET_FINALIZER not in replica_set.metadata.finalizers:
            return None
        if left := await removal.of_all(replica_set, self._works_by_owner[replica_set.label]):
            await self._report(replica_set, status_while_deleting(replica_set, left))
            return removal.recheck()
        await self._sets.remove_finalizers(replica_set, REPLICA_SET_FINALIZER)
        return None

    async def _report(self, replica_set: ManifestWorkReplicaSet, status: ReplicaSetStatus) -> None:
        if status != replica_set.status:  # Written whole, so that a count of zero shows as 0.
            await self._sets.update(replica_set, {"status": status}, "status")

    def _delivery(
        self, replica_set: ManifestWorkReplicaSet, spec: ReplicaSetSpec, memory: _Memory
    ) -> Delivery:
        if memory.delivery is None or memory.generation != replica_set.metadata.generation:
            template, memory.generation = (
                Template.of(spec.manifest_work_template),
                replica_set.metadata.generation,
            )
            if memory.delivery is None or memory.delivery.template.hash != template.hash:
                memory.delivery = Delivery(self._works, self._clusters, template)
        return memory.delivery

    def _works_of(self, replica_set: ManifestWorkReplicaSet) -> Works:
        works: dict[str, list[WorkSummary]] = {}
        for work in self._works_by_owner[replica_set.label]:
            works.setdefault(work.metadata.namespace, []).append(work)
        for same in works.values():
            if len(same) > 1:
                same.sort(key=lambda work: (work.deleting, work.metadata.creation_timestamp, work.name))
        return works

    def _following(self, placement: PlacementId) -> list[str]:
        return [each.key for each in self._sets_by_placement[placement]]

    def _owning(self, work: WorkSummary) -> list[str]:
        return [each.key for label in _owner(work) for each in self._sets_by_label[label]]

    def _reaching(self, cluster: ManagedCluster) -> list[str]:
        choosing = [key for each in self._decisions.choosing(cluster.name) for key in self._following(each)]
        return choosing + [key for work in self._works_by_cluster[cluster.name] for key in self._owning(work)]

    def _work_changed(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        for key in {key for work in (old, new) if work for key in self._owning(work)}:
            memory = self._memories.get(key)
            self.queue.add_after(key, memory.size * GATHER_SECONDS_PER_WORK if memory else 0)


def _intent(replica_set: ManifestWorkReplicaSet) -> object:
    meta = replica_set.metadata
    return meta.uid, meta.generation, meta.labels, meta.finalizers


def _placements(replica_set: ManifestWorkReplicaSet) -> list[PlacementId]:
    refs = replica_set.spec.placement_refs if replica_set.spec else []
    return [placement_id(ref.name, replica_set.metadata.namespace) for ref in refs]


def _owner(work: WorkSummary) -> list[str]:
    label = work.metadata.labels.get(REPLICA_SET_LABEL)
    return [label] if label else []


def _chosen(selections: Sequence[Selection]) -> set[str]:
    return {cluster for selection in selections for cluster in selection.clusters}
