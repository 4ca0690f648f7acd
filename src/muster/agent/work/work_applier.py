"""Applies one work's manifests in order, retries those that fail, and reads the resulting objects."""

from collections.abc import Iterable
from dataclasses import dataclass

from muster import clock
from muster.agent.work import job_runs
from muster.agent.work.applied_work import JobRun, job_runs_of, owner_reference
from muster.agent.work.condition_rules import evaluate_rules
from muster.agent.work.executor import ExecutorChecker, ExecutorDenied
from muster.agent.work.object_applier import ApplyState, ObjectApplier
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.agent.work.results import ManifestResult
from muster.agent.work.tracker import POLL_SECONDS, ObjectTracker, TrackedObject
from muster.api.conditions import find, is_true
from muster.api.work import APPLIED, COMPLETE, KEEP_ADOPTED, AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed
from muster.kube.errors import NotFound, Unreachable
from muster.manifests import order
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.controller import MAX_RETRY_SECONDS
from muster.runtime.leader import NotLeader


@dataclass(slots=True)
class _FailedApply:
    error: Exception
    attempts: int
    retry_at: float
    object_version: int = 0  # When the object changes, the manifest is retried at once.


class WorkApplier:
    """Lives as long as its work, and caches what saves the next reconcile from making requests."""

    def __init__(self, work: ManifestWork, resolver: ManifestResolver, tracker: ObjectTracker) -> None:
        self.work_uid = work.metadata.uid
        self.executor = ExecutorChecker(tracker.client, work)
        self.tracked: list[TrackedObject] = []
        self.requeue_at: float | None = None  # The monotonic time to reconcile at, even if nothing changes.
        self.deletion_rechecks = 0
        self._resolver, self._tracker = resolver, tracker
        self._states: dict[ObjectRef, ApplyState] = {}
        self._failures: dict[int, _FailedApply] = {}
        self._awaited_resources: set[object] = set()
        self._work_version: object = None
        self._inherited_runs: dict[str, JobRun] = {}
        self._next_deletion_recheck = 0.0

    def begin_reconcile(self, work: ManifestWork) -> None:
        """Any edit of the work, even of an annotation, makes failed manifests retry at once."""
        version = work.metadata.generation, work.metadata.annotations, work.metadata.labels
        if version != self._work_version:
            self._work_version, self.deletion_rechecks = version, 0
            self._failures, self._awaited_resources = {}, set()
            self.executor = ExecutorChecker(self._tracker.client, work)
        self.tracked, self.requeue_at = [], None

    def schedule_deletion_recheck(self) -> None:
        """Requeues with backoff, for a deletion that waits on something unwatched.

        Reconciles that other events trigger in the meantime do not count as rechecks.
        """
        now = clock.monotonic()
        if now >= self._next_deletion_recheck or not self.deletion_rechecks:
            self.deletion_rechecks += 1
            self._next_deletion_recheck = now + backoff(self.deletion_rechecks, 0.2, MAX_RETRY_SECONDS)
        self._requeue_by(self._next_deletion_recheck)

    def inherit(self, owned: Iterable[ObjectRef], runs: dict[str, JobRun]) -> None:
        """Carries the state of a deleted AppliedManifestWork over to its replacement."""
        for ref in owned:
            self._states.setdefault(ref, ApplyState()).owned = True
        self._inherited_runs = runs

    async def apply(
        self,
        work: ManifestWork,
        manifests: list[ResolvedManifest],
        applied_work: AppliedManifestWork,
        *,
        is_new: bool,
    ) -> list[ManifestResult]:
        """Returns a result for each manifest, in their order. `is_new` says that `applied_work` was just created."""
        self._states = {
            manifest.ref: self._states.get(manifest.ref) or ApplyState() for manifest in manifests
        }
        runs = _runs_in_status(work, manifests) | self._inherited_runs | job_runs_of(applied_work)
        if not is_new:
            self._inherited_runs = {}
        results = [ManifestResult(manifest, run=runs.get(str(manifest.ref))) for manifest in manifests]
        for result in sorted(results, key=lambda result: order.rank(result.manifest.body["kind"])):
            await self._reconcile_manifest(work, result, applied_work, is_new)
        return results

    def _requeue_by(self, time: float) -> None:
        self.requeue_at = time if self.requeue_at is None else min(self.requeue_at, time)

    async def _reconcile_manifest(
        self, work: ManifestWork, result: ManifestResult, applied_work: AppliedManifestWork, is_new: bool
    ) -> None:
        manifest, tracked = result.manifest, None
        if manifest.resource is not None:
            tracked = self._tracker.track(work.name, manifest.resource, manifest.name, manifest.namespace)
            self.tracked.append(tracked)
        failure = self._failures.pop(manifest.ordinal, None)
        if (
            not failure
            or clock.monotonic() >= failure.retry_at
            or failure.object_version != (tracked.version if tracked else 0)
        ):
            try:
                if manifest.error:
                    raise manifest.error
                assert tracked is not None, "a manifest without a resource has an error"
                await self._apply_manifest(work, result, tracked, applied_work, is_new)
                failure = None
            except (Unreachable, NotLeader):
                raise
            except Exception as error:
                if not isinstance(error, MusterError):
                    logs.failure("cannot apply a manifest", error, work=work.name, manifest=manifest.title)
                if isinstance(error, NotFound | NotServed):  # Its CRD may have been deleted.
                    self._resolver.discovery.forget(manifest.body["apiVersion"])
                attempts = failure.attempts + 1 if failure else 1
                retry_at = clock.monotonic() + backoff(attempts, 0.1, MAX_RETRY_SECONDS)
                failure = _FailedApply(error, attempts, retry_at)
        result.error = failure.error if failure else None
        if tracked is not None:
            await self._observe(result, tracked)
        if failure:
            failure.object_version = tracked.version if tracked else 0
            self._failures[manifest.ordinal] = failure
            self._requeue_by(failure.retry_at)

    async def _apply_manifest(
        self,
        work: ManifestWork,
        result: ManifestResult,
        tracked: TrackedObject,
        applied_work: AppliedManifestWork,
        is_new: bool,
    ) -> None:
        manifest = result.manifest
        await self.executor.check_apply(manifest)
        if manifest.crd_pending and manifest.resource not in self._awaited_resources:
            # Only once, so that a broken CRD does not slow down every reconcile.
            self._awaited_resources.add(manifest.resource)
            await self._resolver.wait_until_served(manifest)
        finished = False
        if result.run is not None:
            latest = await tracked.read() or tracked.final_state
            finished = job_runs.has_finished(manifest, result.run, tracked.json(latest) if latest else None)
        keep_adopted = work.metadata.annotations.get(KEEP_ADOPTED) == "true"
        applier = ObjectApplier(
            manifest,
            tracked,
            self._states[manifest.ref],
            owner_reference(applied_work),
            keep_adopted=keep_adopted,
        )
        await applier.apply(probably_absent=is_new and result.run is None, finished=finished)

    async def _observe(self, result: ManifestResult, tracked: TrackedObject) -> None:
        manifest, state = result.manifest, self._states[result.manifest.ref]
        if isinstance(result.error, ExecutorDenied):
            result.read_error = str(result.error)
            return
        try:
            # Whatever else went wrong, nothing may be reported that the executor could not read itself.
            await self.executor.check(manifest.ref, tracked.resource.version, "get")
            document = await tracked.read()
        except (Unreachable, NotLeader):
            raise
        except MusterError as error:
            result.read_error = str(error)
            return
        result.live = tracked.json(document) if document else None
        if document is None and result.run and tracked.final_state:
            result.final_state = tracked.json(tracked.final_state)
        latest = result.live or result.final_state
        result.rule_conditions = evaluate_rules(latest, manifest.condition_rules) if latest else []
        if result.error is None and manifest.strategy.type != "ReadOnly":
            result.run = job_runs.updated_run(manifest, result.run, latest, result.rule_conditions)
        result.adopted, result.watch_error = state.adopted, tracked.watch.error
        now, drift = clock.monotonic(), state.backoff
        if result.watch_error:
            self._requeue_by(now + POLL_SECONDS)
        if drift.is_active(now):
            result.drift_conflict = f"{drift.cause}; repairs are slowed down"
            self._requeue_by(drift.next_repair_at if now < drift.next_repair_at else drift.resets_at)


def _runs_in_status(work: ManifestWork, manifests: list[ResolvedManifest]) -> dict[str, JobRun]:
    """A manifest that the status shows as Complete has run, even under another agent that stores no runs."""
    complete = {
        entry.resource_meta.ordinal
        for entry in work.status.resource_status.manifests
        if (found := find(entry.conditions, COMPLETE))
        if found.status == "True" and found.observed_generation == work.metadata.generation
        if is_true(entry.conditions, APPLIED)
    }
    return {
        str(manifest.ref): JobRun(manifest.digest, "Succeeded")
        for manifest in manifests
        if manifest.ordinal in complete
    }
