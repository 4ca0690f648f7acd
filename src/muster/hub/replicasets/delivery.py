"""Delivers one template to the selected clusters, in the order that the plan allows. It deletes nothing."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.placement import placement_label
from muster.api.replicaset import PLACEMENT_NAME_LABEL, REPLICA_SET_LABEL, ManifestWorkReplicaSet
from muster.api.work import WORKS, WorkSummary
from muster.hub.replicasets.plan import ReplicaSetPlan, TargetCluster
from muster.hub.replicasets.writer import TemplateWriter
from muster.rollout.engine import ClusterRolloutState, RolloutState
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently
from muster.works.health import Expected, judge
from muster.works.refusals import WriteRefusals
from muster.works.reports import AnyWork
from muster.works.restored import is_as_restored
from muster.works.sealing import NOT_JOINED, key_id_of
from muster.works.template import Stamp, WorkTemplate, last_stamp, valid_stamp
from muster.works.writer import stamp_time

# A cluster's first work is the one that counts. Any others are duplicates, which only another controller creates.
WorksByCluster = Mapping[str, Sequence[WorkSummary]]
Write = Callable[[], Awaitable[None]]


class TemplateDelivery:
    """Lives as long as the template is unchanged. Its state only saves requests, and can be lost at any time."""

    def __init__(
        self, works: Informer[WorkSummary], clusters: Cache[ManagedCluster], template: WorkTemplate
    ) -> None:
        self.template = template
        self.refusals = WriteRefusals()
        self._client, self._clusters = works.client, clusters
        self._writer = TemplateWriter(works, clusters, template)
        # By cluster: a summary, and the progress that the full work showed at that point.
        self._verified: dict[str, tuple[WorkSummary, ClusterRolloutState]] = {}

    async def verify_rule_results(self, selected: Collection[str], works: WorksByCluster) -> None:
        """Reads in full each work whose summary says that the user's rules passed: that can hide a broken rule."""
        self._verified = {
            cluster: result for cluster, result in self._verified.items() if cluster in selected
        }

        async def verify(work: WorkSummary) -> None:
            cluster, stamp = work.metadata.namespace, valid_stamp(work)
            if not stamp or self._judge(work, stamp).state is not RolloutState.SUCCEEDED:
                return
            if live := await self._client.find(WORKS, work.name, cluster):
                self._verified[cluster] = work, self._judge(live, stamp)

        verified = {cluster: work for cluster, (work, _) in self._verified.items()}
        changed = [
            work
            for cluster in selected
            if cluster in works
            and self.template.matches(work := works[cluster][0])
            and verified.get(cluster) is not work
        ]
        await map_concurrently(verify, changed)

    def target(self, cluster: str, works: WorksByCluster) -> TargetCluster:
        work = works[cluster][0] if cluster in works else None
        if work and work.deleting:
            return TargetCluster(
                ClusterRolloutState(RolloutState.BLOCKED, cause="its last work is still being deleted"), work
            )
        stamp, refusal = work and valid_stamp(work), self.refusals.get(cluster)
        if work and stamp and stamp.hash == self.template.hash:
            error = refusal.cause if refusal else ""
            if progress := self._progress(work, stamp):
                return TargetCluster(progress, work, up_to_date=True, metadata_error=error)
            progress = ClusterRolloutState(
                RolloutState.PROGRESSING, clock.now(), "its rules are being checked"
            )
            return TargetCluster(progress, work, up_to_date=True, metadata_error=error, unverified=True)
        if not self._takes_work(cluster):
            return TargetCluster(
                ClusterRolloutState(RolloutState.BLOCKED, cause="the hub does not accept it"), work
            )
        if self.template.has_secrets and (found := self._clusters.get(cluster)) and key_id_of(found) is None:
            return TargetCluster(ClusterRolloutState(RolloutState.BLOCKED, cause=NOT_JOINED), work)
        if refusal:
            return TargetCluster(ClusterRolloutState(refusal.state, refusal.since, refusal.cause), work)
        if work and not stamp:  # It may have the template, and may have failed with it.
            return TargetCluster(
                ClusterRolloutState(RolloutState.PROGRESSING, clock.now(), "its work is being checked"), work
            )
        return TargetCluster(ClusterRolloutState(RolloutState.NEW), work)

    def pending_writes(
        self, replica_set: ManifestWorkReplicaSet, plan: ReplicaSetPlan, works: WorksByCluster
    ) -> dict[str, Write]:
        """At most one for each cluster. Its watch event triggers another reconcile, which makes the next."""
        writes: dict[str, Write] = {}
        self._writer.from_backup = is_as_restored(replica_set)
        common_labels = replica_set.metadata.labels | {REPLICA_SET_LABEL: replica_set.label}
        labels_by_placement = {
            placement: common_labels | {PLACEMENT_NAME_LABEL: placement_label(placement)}
            for placement in (rollout.selection.placement for rollout in plan.rollouts)
        }
        name = replica_set.work_name
        # Starting more clusters while the state of one is unknown could exceed maxFailures.
        any_unknown = any(_has_unknown_state(plan.targets[cluster]) for cluster in plan.owners)
        start = set() if any_unknown else set(plan.start)
        with_soak = {
            cluster
            for rollout in plan.rollouts
            if rollout.policy.soak
            for cluster in rollout.selection.clusters
        }
        for cluster, rollout in sorted(plan.owners.items()):
            target, labels = plan.targets[cluster], labels_by_placement[rollout.selection.placement]
            work = target.work
            if not self._takes_work(cluster) or (work and work.deleting):
                continue
            may_retry = not rollout.awaits_decisions and not rollout.strategy_error
            if work and not valid_stamp(work):
                writes[cluster] = partial(self._writer.restamp, work)
            elif work and target.up_to_date:
                if write := self._maintenance_write(works[cluster], target, labels, cluster in with_soak):
                    writes[cluster] = write
            elif cluster in start or (may_retry and self.refusals.get(cluster)):
                writes[cluster] = (
                    partial(self._writer.update, work, labels)
                    if work
                    else partial(self._writer.create, name, cluster, labels)
                )
        self.refusals.keep_only(writes)
        return writes

    async def send(self, writes: Mapping[str, Write], is_wanted_on: Callable[[str], bool]) -> None:
        """Thousands of writes take a while, so they stop as soon as the replica set is edited or loses a set."""

        async def attempt(cluster: str) -> None:
            if is_wanted_on(cluster) and self._takes_work(cluster):
                await self.refusals.attempt(cluster, writes[cluster])

        await map_concurrently(attempt, writes)

    def _takes_work(self, name: str) -> bool:
        cluster = self._clusters.get(name)
        return cluster is not None and cluster.takes_work

    def _judge(self, work: AnyWork, stamp: Stamp) -> ClusterRolloutState:
        health = judge(work, Expected(self.template.health_rules))
        return ClusterRolloutState(health.state, max(stamp.written, health.since), health.message)

    def _progress(self, work: WorkSummary, stamp: Stamp) -> ClusterRolloutState | None:
        """None if `verify_rule_results` has not seen this status yet."""
        progress = self._judge(work, stamp)
        if progress.state is RolloutState.SUCCEEDED and self.template.health_rules:
            seen, progress = self._verified.get(work.metadata.namespace, (None, progress))
            if seen is None or (seen.metadata.uid, seen.status) != (work.metadata.uid, work.status):
                return None
        if progress.state is not RolloutState.SUCCEEDED:
            return progress
        # A condition that was already healthy keeps its old time, so the soak starts when the hub saw success.
        unrecorded = clock.now() if self._takes_work(work.metadata.namespace) else 0
        return ClusterRolloutState(RolloutState.SUCCEEDED, max(progress.since, stamp.healthy or unrecorded))

    def _maintenance_write(
        self, works: Sequence[WorkSummary], target: TargetCluster, labels: dict[str, str], has_soak: bool
    ) -> Write | None:
        """For an up-to-date cluster: reseals, starts or resets its soak, fixes its labels, or updates a duplicate."""
        work, stamp = works[0], last_stamp(works[0])
        if self._writer.needs_resealing(work):
            return partial(self._writer.update, work, labels)
        if stamp and not target.unverified:
            succeeded = target.progress.state is RolloutState.SUCCEEDED
            if succeeded and has_soak and stamp.healthy is None:
                return partial(
                    self._writer.update_metadata, work, labels, replace(stamp, healthy=stamp_time())
                )
            if not succeeded and stamp.healthy is not None:
                return partial(self._writer.update_metadata, work, labels, replace(stamp, healthy=None))
        if not labels.items() <= work.metadata.labels.items():
            return partial(self._writer.update_metadata, work, labels)
        for duplicate in works[1:]:
            if not duplicate.deleting and not self.template.matches(duplicate):
                return partial(self._writer.update, duplicate, labels)
        return None


def _has_unknown_state(target: TargetCluster) -> bool:
    return target.progress.state is RolloutState.PROGRESSING and not target.up_to_date
