"""Keeps one work of each ManifestWorkReplicaSet on every cluster that its Placements select.

It watches replica sets, their Placements and decisions, their works, and whether clusters are accepted.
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
from muster.hub.accidents import is_collateral
from muster.hub.decisions import SelectionReader
from muster.hub.pacing import GATHER_SECONDS_PER_WORK, MAX_TIMER_SECONDS
from muster.hub.replicasets.delivery import TemplateDelivery, WorksByCluster
from muster.hub.replicasets.plan import ReplicaSetPlan, make_plan
from muster.hub.replicasets.removal import WorkRemover
from muster.hub.replicasets.status import status_of, status_while_deleting, status_without_spec
from muster.kube.errors import Conflict, KubeError, NotFound
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all
from muster.scheduling.selection import PlacementId, PlacementSelection, placement_id
from muster.works.sealing import key_id_of
from muster.works.template import WorkTemplate


@dataclass
class _ReplicaSetState:
    """What is kept between the reconciles of one replica set."""

    uid: str
    remover: WorkRemover
    delivery: TemplateDelivery | None = None
    generation: int = 0
    cluster_count: int = 0


class ReplicaSetController(Controller):
    name = "replicasets"
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._hub = hub
        self._states: dict[str, _ReplicaSetState] = {}
        self._sets = self.watch(hub.informers.of(REPLICA_SETS), when=_replica_set_inputs)
        self._sets_by_label = self._sets.index("label", lambda replica_set: [replica_set.label])
        self._sets_by_placement = self._sets.index("placement", _placement_ids)
        self._works = self.needs(hub.informers.of(WORK_SUMMARIES))
        self._works_by_owner = self._works.index("replica set", _owner_labels)
        self._works_by_cluster = self._works.by_namespace()
        self._works.listen(self._work_changed)
        self._decisions = SelectionReader(hub)
        self._decisions.wake(self, self._keys_for_placement)
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS), self._keys_for_cluster, when=lambda x: (x.takes_work, key_id_of(x))
        )

    async def reconcile(self, key: str) -> float | None:
        replica_set = self._sets.get(key)
        if replica_set is None:  # Only the finalizer deletes works, never a cache miss.
            self._states.pop(key, None)
            return None
        state = self._states.get(key)
        if state is None or state.uid != replica_set.metadata.uid:
            state = _ReplicaSetState(replica_set.metadata.uid, WorkRemover(self._hub, self._decisions))
            self._states[key] = state
        if replica_set.deleting:
            return await self._finalize(replica_set, state.remover)
        replica_set = await self._sets.add_finalizers(replica_set, REPLICA_SET_FINALIZER)
        if replica_set.spec is None:
            await self._write_status(replica_set, status_without_spec(replica_set))
            return None
        return await self._roll_out(replica_set, replica_set.spec, state)

    async def _roll_out(
        self, replica_set: ManifestWorkReplicaSet, spec: ReplicaSetSpec, state: _ReplicaSetState
    ) -> float | None:
        meta, delivery = replica_set.metadata, self._delivery(replica_set, spec, state)

        def is_unchanged() -> bool:
            latest = self._sets.get(replica_set.key)
            return bool(latest and latest.spec_version == replica_set.spec_version)

        def is_wanted_on(cluster: str) -> bool:
            return is_unchanged() and self._decisions.is_bound(cluster, meta.namespace)

        def select() -> list[PlacementSelection]:
            return [self._decisions.of(ref.name, meta.namespace) for ref in spec.placement_refs]

        def plan_for(selections: Sequence[PlacementSelection], works: WorksByCluster) -> ReplicaSetPlan:
            targets = {cluster: delivery.target(cluster, works) for cluster in _selected_clusters(selections)}
            return make_plan(spec.placement_refs, selections, targets, clock.now())

        async def remove() -> None:
            deselected.update(
                await state.remover.remove_deselected(replica_set, selections, works, is_unchanged)
            )
            await state.remover.remove_duplicates(replica_set, delivery.template, works)

        if delivery.template.health_rules:
            await delivery.verify_rule_results(_selected_clusters(select()), self._works_of(replica_set))
        selections, works = select(), self._works_of(replica_set)
        plan = plan_for(selections, works)
        writes, state.cluster_count = delivery.pending_writes(replica_set, plan, works), len(plan.targets)
        deselected: dict[str, str] = {}
        failure = None
        try:
            await gather_all(delivery.send(writes, is_wanted_on), remove())
        except KubeError as error:  # One cluster's error must not hide the progress of the others.
            failure = error
        if writes:
            plan = plan_for(selections, self._works_of(replica_set))
        if is_unchanged():
            cause = "" if failure is None or isinstance(failure, Conflict | NotFound) else str(failure)
            await self._write_status(replica_set, status_of(replica_set, plan, deselected, cause))
        if failure:
            raise failure
        # A refused write can free a slot, and causes no watch event.
        if writes and set(plan.start) - writes.keys():
            return 0.1
        timers = [rollout.step.recheck for rollout in plan.rollouts]
        timers += [delivery.refusals.recheck(), state.remover.recheck()]
        soonest = min((timer for timer in timers if timer is not None), default=None)
        return None if soonest is None else min(soonest, MAX_TIMER_SECONDS)

    async def _finalize(self, replica_set: ManifestWorkReplicaSet, remover: WorkRemover) -> float | None:
        if REPLICA_SET_FINALIZER not in replica_set.metadata.finalizers:
            return None
        if await is_collateral(self._hub.client, REPLICA_SETS, replica_set):
            logs.warning(
                "replica set lost with its namespace or CRD; its works stay", replica_set=replica_set.key
            )
        elif remaining := await remover.remove_all(replica_set, self._works_by_owner[replica_set.label]):
            await self._write_status(replica_set, status_while_deleting(replica_set, remaining))
            return remover.recheck()
        await self._sets.remove_finalizers(replica_set, REPLICA_SET_FINALIZER)
        return None

    async def _write_status(self, replica_set: ManifestWorkReplicaSet, status: ReplicaSetStatus) -> None:
        if status != replica_set.status:  # Written whole, so that a count of zero shows as 0.
            await self._sets.update(replica_set, {"status": status}, "status")

    def _delivery(
        self, replica_set: ManifestWorkReplicaSet, spec: ReplicaSetSpec, state: _ReplicaSetState
    ) -> TemplateDelivery:
        if state.delivery is None or state.generation != replica_set.metadata.generation:
            template = WorkTemplate.of(spec.manifest_work_template)
            state.generation = replica_set.metadata.generation
            if state.delivery is None or state.delivery.template.hash != template.hash:
                state.delivery = TemplateDelivery(self._works, self._clusters, template)
        return state.delivery

    def _works_of(self, replica_set: ManifestWorkReplicaSet) -> WorksByCluster:
        works: dict[str, list[WorkSummary]] = {}
        for work in self._works_by_owner[replica_set.label]:
            works.setdefault(work.metadata.namespace, []).append(work)
        for copies in works.values():
            if len(copies) > 1:
                copies.sort(key=lambda work: (work.deleting, work.metadata.creation_timestamp, work.name))
        return works

    def _keys_for_placement(self, placement: PlacementId) -> list[str]:
        return [replica_set.key for replica_set in self._sets_by_placement[placement]]

    def _keys_for_work(self, work: WorkSummary) -> list[str]:
        return [
            replica_set.key for label in _owner_labels(work) for replica_set in self._sets_by_label[label]
        ]

    def _keys_for_cluster(self, cluster: ManagedCluster) -> list[str]:
        placements = self._decisions.placements_selecting(cluster.name)
        selecting = [key for placement in placements for key in self._keys_for_placement(placement)]
        return selecting + [
            key for work in self._works_by_cluster[cluster.name] for key in self._keys_for_work(work)
        ]

    def _work_changed(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        for key in {key for work in (old, new) if work for key in self._keys_for_work(work)}:
            state = self._states.get(key)
            self.queue.add_after(key, state.cluster_count * GATHER_SECONDS_PER_WORK if state else 0)


def _replica_set_inputs(replica_set: ManifestWorkReplicaSet) -> object:
    meta = replica_set.metadata
    return meta.uid, meta.generation, meta.labels, meta.finalizers


def _placement_ids(replica_set: ManifestWorkReplicaSet) -> list[PlacementId]:
    refs = replica_set.spec.placement_refs if replica_set.spec else []
    return [placement_id(ref.name, replica_set.metadata.namespace) for ref in refs]


def _owner_labels(work: WorkSummary) -> list[str]:
    label = work.metadata.labels.get(REPLICA_SET_LABEL)
    return [label] if label else []


def _selected_clusters(selections: Sequence[PlacementSelection]) -> set[str]:
    return {cluster for selection in selections for cluster in selection.clusters}
