"""Decides, for one reconcile, what becomes of the newest revision and which revision each cluster is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as with_fields

from muster.api.cluster import ManagedCluster
from muster.api.query import HOOKS
from muster.api.reasons import release as reasons
from muster.api.release import APPROVED, Position, Release, Revision, RevisionOutcome, Rollout, StageStatus
from muster.api.times import duration
from muster.errors import MusterError
from muster.hub.releases.cache import ReleaseCache
from muster.hub.releases.gate_runner import GateCheck, GateRunner
from muster.hub.releases.records import ReleaseRecords
from muster.hub.releases.revision_state import RevisionState, base_progress, is_nodeless
from muster.hub.releases.waits import Waits
from muster.hub.releases.work_writer import PendingWrite
from muster.kube.errors import KubeError
from muster.releases import actions, history, stages
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.rollback import LastGood, rolls_back_alone, rolls_back_everywhere
from muster.releases.stamps import Stamp, stamps_of, valid_stamp
from muster.releases.status import RolloutSnapshot, cluster_statuses, describe_failures, stage_statuses
from muster.releases.targets import availability_changed, targets_hash
from muster.releases.waves import Wave, make_waves
from muster.rollout.engine import RolloutState
from muster.works.health import Expected, judge, summary_suffices

# After the hub starts, a pause ends or a cluster returns, no deadline passes before the agent has had this long.
GRACE_SECONDS = 30
_STORED_FAILURE_LENGTH = 300


@dataclass
class RolloutPlan:
    history: list[Revision]
    snapshot: RolloutSnapshot
    revisions: list[RevisionState]  # Those in use.
    writes: list[PendingWrite]
    failed_stages: list[StageStatus] | None = None
    previous: list[int] = field(default_factory=list)  # Where `muster rollback` could go.
    gate_check: GateCheck | None = None


class RolloutPlanner:
    def __init__(
        self,
        release: Release,
        cache: ReleaseCache,
        clusters: Sequence[ManagedCluster],
        works: WorksByCluster,
        records: ReleaseRecords,
        waits: Waits,
        gates: GateRunner,
        watching_since: float,
        now: float,
    ) -> None:
        """`clusters` are the selected ones."""
        self._release, self._cache, self._clusters, self._works = release, cache, clusters, works
        self._records, self._watching_since, self._now = records, watching_since, now
        self._waits, self._gates = waits, gates
        self._deadline = duration(release.spec.rollout.deadline)
        names = {cluster.name for cluster in clusters} | works.keys()
        self._recorded = {name: stamps_of(works.get(name, ())) for name in names}

    async def plan(self, revisions: list[Revision]) -> RolloutPlan:
        self._begin(revisions)
        late = {x.name: stamps for x in self._clusters if (stamps := self._with_late_health(x))}
        self._stamps = self._recorded | late
        if revisions[-1].state == "RolledBack":
            plan = await self._roll_back(self._release.status.stages)
        elif revisions[-1].succeeded:
            plan = await self._after_success()
        else:
            plan = await self._roll_out()
        plan.previous = self._last_good.previous_numbers(self._stamps[x.name] for x in self._clusters)
        in_use = self._last_good.in_use([*self._recorded.values(), *late.values()])
        plan.history = history.trimmed(plan.history, self._release.spec.history_limit, in_use)
        return plan

    def _begin(self, revisions: list[Revision]) -> None:
        self._history, self._head = revisions, revisions[-1]
        self._last_good = LastGood(revisions, targets_hash(self._release.spec.targets))
        self._in_use: list[RevisionState] = []
        self._writes: list[PendingWrite] = []

    async def _roll_out(self) -> RolloutPlan:
        """The newest revision is going through its stages."""
        release, head = self._release, self._head
        state, progress = await self._progress(head, self._clusters)
        waves = make_waves(Rollout() if head.restores else release.spec.rollout, self._clusters, progress)
        self._waits.for_windows(head, progress, waves)
        result = stages.advance(
            waves,
            progress,
            release.status.position if release.status.revision == head.number else Position(),
            deadline=self._deadline,
            approved=self._approved_stage(),
            paused=release.spec.paused,
            now=self._now,
            verdicts=self._gates.verdicts(release, head.number),
        )
        snapshot = RolloutSnapshot([head.number], waves, progress, result)
        if not release.spec.paused:
            failure = reason = ""
            if result.failed or result.verdict.result == "Failed":
                statuses = cluster_statuses(release, snapshot)
                if result.failed:
                    failure = describe_failures(statuses[name] for name in result.failed)
                    reason = statuses[min(result.failed)].reason
                else:
                    failure = f"the stage {waves[result.checking or 0].name}: {result.verdict.cause}"
                    reason = reasons.GATE_FAILED
                if rolls_back_everywhere(release, head, snapshot, self._can_return):
                    if not (obstacle := await self._lost_content()):
                        self._begin(self._with_head("RolledBack", failure, reason))
                        return await self._roll_back(stage_statuses(snapshot, statuses))
                    failure += f". It cannot be rolled back: {obstacle}"
            outcome: RevisionOutcome = (
                "Failed" if failure else "Succeeded" if result.complete else "RollingOut"
            )
            self._history = self._with_head(outcome, failure, reason)
        wave_of = {name: index for index, wave in enumerate(waves) for name in wave.clusters}
        for cluster in self._clusters:
            if cluster.name in result.states:
                index = wave_of[cluster.name]
                self._send(state, cluster, progress[cluster.name], index, test=waves[index].test)
        await self._to_fallbacks(
            [x for x in self._clusters if x.name not in result.states and self._waits_at_fallback(x)]
        )
        plan = RolloutPlan(self._history, snapshot, self._in_use, self._writes)
        if result.checking is not None and not release.spec.paused:
            plan.gate_check = self._gate_check(result.checking, waves[result.checking], snapshot, state)
        return plan

    def _gate_check(
        self, index: int, wave: Wave, snapshot: RolloutSnapshot, state: RevisionState
    ) -> GateCheck:
        states, team = snapshot.stages.states, self._records.team
        healthy = {name for name in wave.clusters if states.get(name) is RolloutState.SUCCEEDED}
        job_works = {
            name: [work.name for work in self._works[name]]
            for name in healthy
            if HOOKS in self._records.caches.abilities(name) and team.reaches(name)
        }
        has_job = any(gate.job for gate in wave.gates)
        namespace = self._release.spec.default_namespace or (
            state.variants.content.main_namespace if has_job else ""
        )
        clusters = [cluster for cluster in self._clusters if cluster.name in healthy]
        return GateCheck(
            self._release, self._head.number, index, wave.gates, clusters, job_works, namespace, team.name
        )

    async def _after_success(self) -> RolloutPlan:
        """Any cluster that lacks the revision gets it at once. One on which it never became healthy goes back alone."""
        release, head = self._release, self._head
        state, progress = await self._progress(head, self._clusters)
        if not head.restores and (
            release.spec.rollout.windows or any(x.windows for x in release.spec.rollout.stages)
        ):
            self._waits.for_windows(
                head, progress, make_waves(release.spec.rollout, self._clusters, progress)
            )
        snapshot = self._snapshot([head.number], progress)
        failures = {
            name: x.failure for name in progress for x in self._stamps[name] if x.failed == head.number
        }
        for name in progress:  # A rollback's hooks run before it has written any work.
            if (record := self._records.get(name)) and record.spec.action.failed == head.number:
                failures[name] = record.spec.action.failure
        if failing := [
            name
            for name in progress
            if name not in failures and rolls_back_alone(release, head, snapshot, name, self._can_return)
        ]:
            statuses = cluster_statuses(release, snapshot)
            failures |= {name: statuses[name].cause[:_STORED_FAILURE_LENGTH] for name in failing}
        returning = [cluster for cluster in self._clusters if cluster.name in failures]
        returned = await self._to_fallbacks(returning, failures)
        for name, back in returned.items():
            done = back.applied or back.state is RolloutState.FAILED
            verb = "rolled" if done else "rolling"
            cause = f"{failures[name]}; {verb} back to revision {self._fallback_number(name)}"
            progress[name] = replace(
                back,
                state=RolloutState.FAILED if done else RolloutState.PROGRESSING,
                reason=reasons.ROLLED_BACK,
                cause=f"{cause}, which fails too: {back.cause}"
                if back.state is RolloutState.FAILED
                else cause,
                since=self._now,
                applied=False,
            )
        if returned:
            snapshot = self._snapshot([head.number], progress)
            self._history = self._with_head(
                "PartlyRolledBack", f"{min(returned)}: {failures[min(returned)]}", reasons.ROLLED_BACK
            )
        wave_of = {name: index for index, wave in enumerate(snapshot.waves) for name in wave.clusters}
        for cluster in self._clusters:
            if cluster.name not in returned:
                index = wave_of[cluster.name]
                self._send(state, cluster, progress[cluster.name], index, test=snapshot.waves[index].test)
        return RolloutPlan(self._history, snapshot, self._in_use, self._writes)

    async def _roll_back(self, failed_stages: list[StageStatus]) -> RolloutPlan:
        """The newest revision has failed, and each cluster gets its own last good one."""
        progress = await self._to_fallbacks(self._clusters)
        numbers = sorted({self._fallback_number(name) for name in progress})
        for cluster in self._clusters:
            if cluster.name not in progress:
                progress[cluster.name] = self._stranded(cluster)
        snapshot = self._snapshot(numbers or [self._head.number], progress)
        return RolloutPlan(self._history, snapshot, self._in_use, self._writes, failed_stages)

    def _waits_at_fallback(self, cluster: ManagedCluster) -> bool:
        """Until its turn, a cluster is kept at its last good revision. One with a superseded revision is left alone."""
        stamps = self._recorded[cluster.name]  # To record a superseded revision would prune what it dropped.
        if not stamps:
            return not self._works.get(cluster.name)
        fallback = self._last_good.fallback(stamps)
        kept = {x.number for x in self._history if x == fallback or x.state == "RolledBack"}
        return all(stamp.revision in kept for stamp in stamps)

    async def _to_fallbacks(
        self, clusters: Sequence[ManagedCluster], failures: Mapping[str, str] | None = None
    ) -> dict[str, ClusterProgress]:
        """Sends each its last good revision. The result lacks those that have none, or whose content is lost."""
        groups: dict[int, tuple[Revision, list[ManagedCluster]]] = {}
        for cluster in clusters:
            if fallback := self._last_good.fallback(self._stamps[cluster.name]):
                groups.setdefault(fallback.number, (fallback, []))[1].append(cluster)
        found: dict[str, ClusterProgress] = {}
        for revision, members in groups.values():
            if not await self._why_lost(revision):  # Which must not stop the revision that would replace it.
                state, progress = await self._progress(revision, members)
                found |= progress
                for cluster in members:
                    self._send(state, cluster, progress[cluster.name], 0, (failures or {}).get(cluster.name))
        return found

    async def _progress(
        self, revision: Revision, clusters: Sequence[ManagedCluster]
    ) -> tuple[RevisionState, dict[str, ClusterProgress]]:
        state = await self._state_of(revision)
        self._in_use.append(state)
        found = await state.progress(self._release, clusters, self._works, self._records)
        for cluster in clusters:
            progress, good = found[cluster.name], self._last_good.revisions(self._stamps[cluster.name])
            since = progress.since
            if progress.state is RolloutState.PROGRESSING:
                earliest = (
                    max(self._watching_since, availability_changed(cluster)) + GRACE_SECONDS - self._deadline
                )
                since = max(since, min(earliest, self._now))
            found[cluster.name] = replace(progress, since=since, last_good=good[0].number if good else 0)
        rollback = revision.number != self._head.number or bool(revision.restores)
        self._waits.for_dependencies(revision, found, rollback=rollback)
        await self._waits.for_successors(revision, found)
        return state, found

    def _send(
        self,
        state: RevisionState,
        cluster: ManagedCluster,
        progress: ClusterProgress,
        wave: int,
        failure: str | None = None,
        *,
        test: bool = False,
    ) -> None:
        """Recording changes nothing on the cluster, so a pause does not stop it."""
        if not progress.due or (self._release.is_paused_on(cluster.name) and progress.step != "Recording"):
            return
        stamps = self._stamps[cluster.name]
        proven = state.number if progress.step == "Recording" else self._healthy_revision(cluster)
        fallback = self._last_good.fallback(stamps)
        self._writes.append(
            PendingWrite(
                state,
                cluster,
                progress.step,
                wave,
                self._last_good.numbers(stamps, proven),
                to_last_good=fallback is not None and fallback.digest == state.variants.packed.digest,
                revision_time=self._head.created,
                rollback=state.number != self._head.number or bool(self._head.restores),
                failed=0 if failure is None else self._head.number,
                failure=failure or "",
                record=self._records.get(cluster.name),
                test=test,
                spares_retained=progress.spares_retained,
            )
        )

    def _with_late_health(self, cluster: ManagedCluster) -> list[Stamp]:
        """Its stamps, with a superseded revision that has become healthy there. Empty if it has none."""
        stamps = self._recorded[cluster.name]
        if not stamps or stamps[0].revision in (self._head.number, *stamps[0].good):
            return []
        proven = self._healthy_revision(cluster)
        return [with_fields(stamp, good=(proven, *stamp.good)) for stamp in stamps] if proven else []

    def _healthy_revision(self, cluster: ManagedCluster) -> int:
        """The revision that is about to be replaced, if it became healthy too late to be recorded."""
        works, expected = self._works.get(cluster.name, ()), Expected(nodeless=is_nodeless(cluster))
        stamps = [stamp for stamp in map(valid_stamp, works) if stamp and len(stamp.parts) == len(works)]
        whole = len(stamps) == len(works) and len({(stamp.revision, stamp.digest) for stamp in stamps}) == 1
        healthy = all(
            summary_suffices(x, expected) and judge(x, expected).state is RolloutState.SUCCEEDED
            for x in works
        )
        if whole and healthy and (record := self._records.get(cluster.name)):
            render = actions.render_on(actions.concluded(record.spec, works), works)
            healthy = render is None or render.deployed  # Its hooks and tests have passed too.
        return stamps[0].revision if whole and healthy else 0

    def _stranded(self, cluster: ManagedCluster) -> ClusterProgress:
        base = base_progress(self._release, cluster, self._works.get(cluster.name, ()), self._head.number)
        cause = "it has no earlier revision to return to, and "
        cause += f"keeps revision {base.revision}" if base.revision else "waits for the next"
        return replace(
            base, state=RolloutState.FAILED, reason=reasons.NO_LAST_GOOD, cause=cause, since=self._now
        )

    def _snapshot(self, numbers: Sequence[int], progress: Mapping[str, ClusterProgress]) -> RolloutSnapshot:
        """For revisions that are past their stages."""
        rollout = Rollout() if self._head.restores else self._release.spec.rollout
        waves = make_waves(rollout, self._clusters, progress)
        return RolloutSnapshot(
            numbers, waves, progress, stages.everywhere(waves, progress, self._deadline, self._now)
        )

    async def _lost_content(self) -> str:
        """Why no cluster's last good revision can be read. Empty if one can."""
        fallbacks = (self._last_good.fallback(self._stamps[cluster.name]) for cluster in self._clusters)
        causes = [await self._why_lost(x) for x in {x.number: x for x in fallbacks if x}.values()]
        return causes[0] if all(causes) else ""

    async def _why_lost(self, revision: Revision) -> str:
        try:
            await self._state_of(revision)
        except KubeError:
            raise
        except MusterError as error:
            return str(error)
        return ""

    async def _state_of(self, revision: Revision) -> RevisionState:
        return await self._cache.revision(
            self._release, revision, self._records.team.scope, newest=revision.number == self._head.number
        )

    def _can_return(self, cluster: str) -> bool:
        return self._last_good.can_return(self._stamps[cluster])

    def _fallback_number(self, cluster: str) -> int:
        fallback = self._last_good.fallback(self._stamps[cluster])
        return fallback.number if fallback else 0

    def _with_head(self, state: RevisionOutcome, failure: str, reason: str) -> list[Revision]:
        return [*self._history[:-1], with_fields(self._head, state=state, failure=failure, reason=reason)]

    def _approved_stage(self) -> int:
        number, _, stage = self._release.metadata.annotations.get(APPROVED, "").partition("/")
        names = [stage.name for stage in self._release.spec.rollout.stages]
        return names.index(stage) if number == str(self._head.number) and stage in names else -1
