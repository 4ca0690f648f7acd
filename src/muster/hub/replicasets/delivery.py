"""Brings one template to the chosen clusters, in the order that the plan allows. It deletes nothing."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.placement import placement_label
from muster.api.replicaset import PLACEMENT_NAME_LABEL, REPLICA_SET_LABEL, ManifestWorkReplicaSet
from muster.api.work import WORKS, WorkSummary
from muster.hub.replicasets.plan import Plan, Target
from muster.hub.replicasets.writer import Writer
from muster.rollout.engine import Progress, State
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently
from muster.works.health import Expected, judge
from muster.works.refusals import Refusals
from muster.works.reports import AnyWork
from muster.works.template import Stamp, Template, last_stamp, valid_stamp
from muster.works.writer import stamp_time

# By cluster. The first is the one that counts; only another controller makes more than one.
Works = Mapping[str, Sequence[WorkSummary]]
Write = Callable[[], Awaitable[None]]

_UNREAD = "its rules are being checked"


class Delivery:
    """It lives as long as the template does. What it remembers only saves requests."""

    def __init__(
        self, works: Informer[WorkSummary], clusters: Cache[ManagedCluster], template: Template
    ) -> None:
        self.template = template
        self.refusals = Refusals()
        self._client, self._clusters = works.client, clusters
        self._writer = Writer(works, template)
        self._verdicts: dict[str, tuple[WorkSummary, Progress]] = {}  # From works that were read whole.

    async def read_rules(self, chosen: Collection[str], works: Works) -> None:
        """Reads a work whole before believing that the user's rules call it a success."""
        if not self.template.ruled:
            return
        self._verdicts = {name: seen for name, seen in self._verdicts.items() if name in chosen}

        async def read(work: WorkSummary) -> None:
            cluster, stamp = work.metadata.namespace, valid_stamp(work)
            if not stamp or self._judge(work, stamp).state is not State.SUCCEEDED:
                return
            if live := await self._client.find(WORKS, work.name, cluster):
                self._verdicts[cluster] = work, self._judge(live, stamp)

        current = [works[name][0] for name in chosen if name in works and self.template.is_in(works[name][0])]
        last = {name: work for name, (work, _) in self._verdicts.items()}
        await map_concurrently(
            read, [work for work in current if last.get(work.metadata.namespace) is not work]
        )

    def target(self, cluster: str, works: Works) -> Target:
        work = works[cluster][0] if cluster in works else None
        if work and work.deleting:
            return Target(Progress(State.BLOCKED, cause="its last work is still being deleted"), work)
        stamp = work and valid_stamp(work)
        if work and stamp and stamp.hash == self.template.hash:
            refusal = self.refusals.get(cluster)
            return Target(self._progress(work, stamp), work, True, refusal.cause if refusal else "")
        if not self._takes_work(cluster):
            return Target(Progress(State.BLOCKED, cause="the hub does not accept it"), work)
        if refusal := self.refusals.get(cluster):
            return Target(Progress(refusal.state, refusal.since, refusal.cause), work)
        if work and not stamp:  # It may have the template, and may have failed with it.
            return Target(Progress(State.PROGRESSING, clock.now(), "its work is being checked"), work)
        return Target(Progress(State.NEW), work)

    def writes(self, replica_set: ManifestWorkReplicaSet, plan: Plan, works: Works) -> dict[str, Write]:
        """At most one for each cluster. Its result brings another pass, if there is more to do."""
        writes: dict[str, Write] = {}
        shared = replica_set.metadata.labels | {REPLICA_SET_LABEL: replica_set.label}
        labels_of = {
            name: shared | {PLACEMENT_NAME_LABEL: placement_label(name)}
            for name in (track.selection.placement for track in plan.tracks)
        }
        name = replica_set.work_name
        # Starting others while a work's state is unknown could overrun the failure budget.
        blind = any(_is_unidentified(plan.targets[cluster]) for cluster in plan.leader)
        start = set() if blind else set(plan.start)
        soaked = {cluster for each in plan.tracks if each.policy.soak for cluster in each.selection.clusters}
        for cluster, track in sorted(plan.leader.items()):
            target, labels = plan.targets[cluster], labels_of[track.selection.placement]
            work = target.work
            if not self._takes_work(cluster) or (work and work.deleting):
                continue
            if work and not valid_stamp(work):
                writes[cluster] = partial(self._writer.identify, work)
            elif work and target.current:
                if write := self._upkeep(works[cluster], target.progress, labels, cluster in soaked):
                    writes[cluster] = write
            elif cluster in start or (self.refusals.get(cluster) and not track.held and not track.mistake):
                writes[cluster] = (
                    partial(self._writer.update, work, labels)
                    if work
                    else partial(self._writer.create, name, cluster, labels)
                )
        self.refusals.keep_only(writes)
        return writes

    async def send(self, writes: Mapping[str, Write], still_wanted: Callable[[], bool]) -> None:
        """Thousands of writes take a while, and stop as soon as the user thinks better of them."""

        async def attempt(cluster: str) -> None:
            if still_wanted() and self._takes_work(cluster):
                await self.refusals.attempt(cluster, writes[cluster])

        await map_concurrently(attempt, writes)

    def _takes_work(self, name: str) -> bool:
        cluster = self._clusters.get(name)
        return cluster is not None and cluster.takes_work

    def _judge(self, work: AnyWork, stamp: Stamp) -> Progress:
        health = judge(work, Expected(self.template.ruled))
        return Progress(health.state, max(stamp.written, health.since), health.message)

    def _progress(self, work: WorkSummary, stamp: Stamp) -> Progress:
        progress = self._judge(work, stamp)
        if progress.state is State.SUCCEEDED and self.template.ruled:
            seen, verdict = self._verdicts.get(work.metadata.namespace, (None, progress))
            if seen is None or (seen.metadata.uid, seen.status) != (work.metadata.uid, work.status):
                return Progress(State.PROGRESSING, clock.now(), _UNREAD)
            progress = verdict
        if progress.state is not State.SUCCEEDED:
            return progress
        # A condition that was already good keeps its old time, so the soak starts when the hub saw success.
        unmarked = clock.now() if self._takes_work(work.metadata.namespace) else 0
        return Progress(State.SUCCEEDED, max(progress.since, stamp.healthy or unmarked))

    def _upkeep(
        self, works: Sequence[WorkSummary], progress: Progress, labels: dict[str, str], soaked: bool
    ) -> Write | None:
        """For a cluster that has the template: its soak clock, its labels, and any duplicate work."""
        work, stamp = works[0], last_stamp(works[0])
        if stamp and progress.cause != _UNREAD:
            succeeded = progress.state is State.SUCCEEDED
            if succeeded and soaked and stamp.healthy is None:
                return partial(self._writer.mark, work, labels, replace(stamp, healthy=stamp_time()))
            if not succeeded and stamp.healthy is not None:
                return partial(self._writer.mark, work, labels, replace(stamp, healthy=None))
        if not labels.items() <= work.metadata.labels.items():
            return partial(self._writer.mark, work, labels)
        for duplicate in works[1:]:
            if not duplicate.deleting and not self.template.is_in(duplicate):
                return partial(self._writer.update, duplicate, labels)
        return None


def _is_unidentified(target: Target) -> bool:
    return target.progress.state is State.PROGRESSING and not target.current
