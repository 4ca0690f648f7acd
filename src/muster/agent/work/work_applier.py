"""Applies one work's manifests in order, retries those that fail, and reads the resulting objects."""

import math
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.agent.work import job_runs, ownership
from muster.agent.work.applied_work import JobRun, job_runs_of, owner_reference
from muster.agent.work.condition_rules import evaluate_rules
from muster.agent.work.drift_backoff import DriftBackoff
from muster.agent.work.executor import ExecutorChecker, ExecutorDenied
from muster.agent.work.health_context import HealthContextReader
from muster.agent.work.object_applier import ApplyState, ObjectApplier
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.agent.work.results import ManifestResult
from muster.agent.work.status import reported_entries
from muster.agent.work.stuck_pods import PODS, delete_stuck_pods, may_be_stuck
from muster.agent.work.tracker import POLL_SECONDS, ObjectPaused, ObjectTracker, TrackedObject
from muster.api.builtin import NAMESPACES
from muster.api.conditions import find
from muster.api.kept import KEPT_FROM
from muster.api.meta import Condition, Document, Json, Resource
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED, COMPLETE, KEEP_ADOPTED, AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed
from muster.kube.errors import ApiError, NotFound, Unreachable
from muster.manifests import order
from muster.manifests.manifest import ManifestError
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.cache import Cache
from muster.runtime.controller import MAX_RETRY_SECONDS
from muster.runtime.leader import NotLeader
from muster.works.reports import identity_of
from muster.works.teams import granted_team

EMPTINESS_WAIT_SECONDS = 3  # How long a Namespace or CRD may take to become empty before it is kept.


@dataclass(slots=True)
class _FailedApply:
    error: Exception
    attempts: int
    retry_at: float
    object_version: int = 0  # When the object changes, the manifest is retried at once.


class WorkApplier:
    """Lives as long as its work, and caches what saves the next reconcile from making requests."""

    def __init__(
        self,
        work: ManifestWork,
        works: Cache[ManifestWork],
        resolver: ManifestResolver,
        tracker: ObjectTracker,
        anchor: ownership.Anchor,
    ) -> None:
        self.work_uid, self._works = work.metadata.uid, works
        self.executor = ExecutorChecker(tracker.client, work, works)
        self.tracked: list[TrackedObject] = []
        self.requeue_at: float | None = None  # The monotonic time to reconcile at, even if nothing changes.
        self._resolver, self._tracker, self._anchor = resolver, tracker, anchor
        self._health_contexts = HealthContextReader(tracker, work.name)
        self._states: dict[ObjectRef, ApplyState] = {}
        self._failures: dict[int, _FailedApply] = {}
        self._awaited_resources: tuple[object, ...] = ()
        self._work_version: object = None
        self._deletion_rechecks = 0
        self._next_deletion_recheck = self._emptiness_deadline = 0.0

    def begin_reconcile(self, work: ManifestWork) -> None:
        """Any edit of the work or its team's grant, even of an annotation, makes failed manifests retry at once."""
        grants = [
            x.metadata.resource_version for x in self._works.index("grant", granted_team)[self.executor.team]
        ]
        version = work.metadata.generation, work.metadata.annotations, work.metadata.labels, grants
        if version != self._work_version:
            self._work_version, self._deletion_rechecks = version, 0
            self._failures, self._awaited_resources = {}, ()
            self.executor = ExecutorChecker(self._tracker.client, work, self._works)
        self.tracked, self.requeue_at = [], None

    @property
    def waits_until_empty(self) -> bool:
        """The wait starts when an attempt to delete first leaves something to check again."""
        return not self._deletion_rechecks or clock.monotonic() < self._emptiness_deadline

    def schedule_deletion_recheck(self) -> None:
        """Requeues with backoff, for a deletion that waits on something unwatched.

        Reconciles that other events trigger in the meantime do not count as rechecks.
        """
        now = clock.monotonic()
        if not self._deletion_rechecks:
            self._emptiness_deadline = now + EMPTINESS_WAIT_SECONDS
        if now < self._emptiness_deadline:
            self._requeue_by(self._emptiness_deadline)
        if now >= self._next_deletion_recheck or not self._deletion_rechecks:
            self._deletion_rechecks += 1
            self._next_deletion_recheck = now + backoff(self._deletion_rechecks, 0.2, MAX_RETRY_SECONDS)
        self._requeue_by(self._next_deletion_recheck)

    async def apply(
        self,
        work: ManifestWork,
        manifests: list[ResolvedManifest],
        applied_work: AppliedManifestWork,
        *,
        is_new: bool,
    ) -> list[ManifestResult]:
        """Returns a result for each manifest, in their order. `is_new` says that `applied_work` was just created."""
        results = self._new_results(work, manifests, applied_work)
        for result in sorted(results, key=lambda result: order.rank(result.manifest.body["kind"])):
            await self._reconcile_manifest(work, result, applied_work, is_new)
        return results

    async def observe(
        self,
        work: ManifestWork,
        manifests: list[ResolvedManifest],
        applied_work: AppliedManifestWork | None,
        error: Exception | None = None,
    ) -> list[ManifestResult]:
        """Only reads the objects, for a work that is paused or held. `error` becomes every manifest's."""
        results = self._new_results(work, manifests, applied_work)
        is_applied = error is None and _is_applied(work, work.status.conditions)
        for result in results:
            result.error = error
            self._states[result.manifest.ref].backoff = DriftBackoff()  # Resuming repairs at once.
            if tracked := self._track(work, result.manifest):
                await self._observe(result, tracked, is_applied=is_applied)
        return results

    def _new_results(
        self, work: ManifestWork, manifests: list[ResolvedManifest], applied_work: AppliedManifestWork | None
    ) -> list[ManifestResult]:
        self._states = {
            manifest.ref: self._states.get(manifest.ref) or ApplyState() for manifest in manifests
        }
        runs = _runs_in_status(work, manifests) | (job_runs_of(applied_work) if applied_work else {})
        return [ManifestResult(manifest, run=runs.get(str(manifest.ref))) for manifest in manifests]

    def _track(self, work: ManifestWork, manifest: ResolvedManifest) -> TrackedObject | None:
        if manifest.resource is None:
            return None
        return self._subscribe(work.name, manifest.resource, manifest.name, manifest.namespace)

    def _subscribe(
        self, work_name: str, resource: Resource[Document], name: str, namespace: str
    ) -> TrackedObject:
        self.tracked.append(self._tracker.track(work_name, resource, name, namespace))
        return self.tracked[-1]

    def _requeue_by(self, time: float) -> None:
        self.requeue_at = time if self.requeue_at is None else min(self.requeue_at, time)

    async def _reconcile_manifest(
        self, work: ManifestWork, result: ManifestResult, applied_work: AppliedManifestWork, is_new: bool
    ) -> None:
        manifest, tracked = result.manifest, self._track(work, result.manifest)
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
                if not manifest.retained:
                    self._states[manifest.ref].applied_digest = manifest.digest
            except (Unreachable, NotLeader):
                raise
            except ObjectPaused as error:  # Resuming changes the object, which retries the manifest at once.
                failure = _FailedApply(error, 0, math.inf)
            except Exception as error:
                if not isinstance(error, MusterError):
                    logs.failure("cannot apply a manifest", error, work=work.name, manifest=manifest.title)
                if isinstance(error, NotFound | NotServed):  # Its CRD may have been deleted.
                    self._resolver.discovery.forget(manifest.body["apiVersion"])
                attempts = failure.attempts + 1 if failure else 1
                retry_at = clock.monotonic() + backoff(attempts, 0.1, MAX_RETRY_SECONDS)
                failure = _FailedApply(error, attempts, retry_at)
        result.error = failure.error if failure else None
        if isinstance(result.error, ObjectPaused) and self._was_applied(work, manifest):
            result.error = None  # Only a repair is held back.
        if tracked is not None:
            if tracked.paused:
                self._states[manifest.ref].backoff = DriftBackoff()
            await self._observe(result, tracked, is_applied=result.error is None and not manifest.retained)
        if not failure and result.live and not result.paused and may_be_stuck(result.live):
            await self._delete_stuck_pods(manifest, result.live)
        if failure:
            failure.object_version = tracked.version if tracked else 0
            if not isinstance(failure.error, ObjectPaused):
                self._requeue_by(failure.retry_at)
            elif tracked and not tracked.paused:
                return  # It was resumed just now, and that event has queued the work.
            self._failures[manifest.ordinal] = failure

    async def _delete_stuck_pods(self, manifest: ResolvedManifest, live: Json) -> None:
        if manifest.retained or manifest.strategy.type in ("ReadOnly", "CreateOnly"):
            return
        try:
            await self.executor.check(
                ObjectRef("", PODS.plural, manifest.namespace, ""), PODS.version, "delete"
            )
            await delete_stuck_pods(self.executor.client, live)
        except (ApiError, ExecutorDenied) as error:  # Its health already says that the rollout is stuck.
            logs.failure("cannot delete a StatefulSet's stuck pods", error, manifest=manifest.title)
            self._requeue_by(clock.monotonic() + POLL_SECONDS)

    def _was_applied(self, work: ManifestWork, manifest: ResolvedManifest) -> bool:
        identity = identity_of(manifest.resource_meta())
        entries = [entry for entry in reported_entries(work) if identity_of(entry.resource_meta) == identity]
        if _is_applied(work, entries[0].conditions if entries else work.status.conditions):
            self._states[manifest.ref].applied_digest = manifest.digest
        return self._states[manifest.ref].applied_digest == manifest.digest

    async def _apply_manifest(
        self,
        work: ManifestWork,
        result: ManifestResult,
        tracked: TrackedObject,
        applied_work: AppliedManifestWork,
        is_new: bool,
    ) -> None:
        manifest = result.manifest
        owner = owner_reference(applied_work)
        if manifest.retained and not self.executor.reaches(manifest.ref):
            return None  # A revision that has left a lost namespace must be able to become healthy.
        await self.executor.check_apply(manifest)
        if manifest.retained:
            return await tracked.change(lambda live: self._share_ownership(manifest, tracked, live, owner))
        if manifest.crd_pending and manifest.resource not in self._awaited_resources:
            # Only once, so that a broken CRD does not slow down every reconcile.
            self._awaited_resources += (manifest.resource,)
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
            owner,
            keep_adopted=keep_adopted,
            writer=self.executor.client,
            track=partial(self._subscribe, work.name),
        )
        try:
            await applier.apply(probably_absent=is_new and result.run is None, finished=finished)
        except (ApiError, ManifestError):
            # An object that a work names again is its own, even while its manifest fails.
            if manifest.strategy.type != "ReadOnly" and tracked.live:
                await tracked.change(lambda live: self._settle_ownership(manifest, tracked, live, owner))
            raise
        if manifest.strategy.type != "ReadOnly" and _may_need_settling(tracked):
            await tracked.change(lambda live: self._settle_ownership(manifest, tracked, live, owner))

    async def _settle_ownership(
        self, manifest: ResolvedManifest, tracked: TrackedObject, live: Json, owner: Json
    ) -> None:
        """Takes back an object that was kept, and anchors one that may hold data."""
        state, is_reclaimed = self._states[manifest.ref], ownership.is_reclaimable(live)
        if tracked.paused or live["metadata"].get("deletionTimestamp"):
            return
        if not manifest.owned:
            await tracked.set_ownership(live, ownership.owners_without(live, owner["uid"]), kept_from="")
        elif is_reclaimed or ownership.is_owned_by(live, owner["uid"]):
            await tracked.set_ownership(
                live, await ownership.owners_with(live, owner, self._anchor), kept_from=""
            )
            if is_reclaimed:
                state.owned, state.adopted = True, False

    async def _share_ownership(
        self, manifest: ResolvedManifest, tracked: TrackedObject, live: Json, owner: Json
    ) -> None:
        """A retained object stays owned, also when it moves to another work or the hub gets another address."""
        if manifest.owned and not tracked.paused and (manifest.claims or ownership.has_work_owner(live)):
            await tracked.set_ownership(live, await ownership.owners_with(live, owner, self._anchor))

    async def _observe(self, result: ManifestResult, tracked: TrackedObject, *, is_applied: bool) -> None:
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
        if is_applied and manifest.strategy.type != "ReadOnly":
            result.run = job_runs.updated_run(manifest, result.run, latest, result.rule_conditions)
        elif (
            not is_applied
            and not manifest.retained
            and (result.run is None or result.run.digest != manifest.digest)
        ):
            # The live object ran for an earlier manifest, and must not complete this one.
            result.run = result.run if result.error else None
            result.rule_conditions = [
                replace(found, status="False") if found.type == COMPLETE and not result.error else found
                for found in result.rule_conditions
            ]
        await self._read_health_context(result, tracked)
        result.paused, result.adjustment = tracked.paused, state.note if is_applied else ""
        result.adopted, result.watch_error = state.adopted, tracked.watch.error
        now, drift = clock.monotonic(), state.backoff
        if result.watch_error:
            self._requeue_by(now + POLL_SECONDS)
        if drift.is_active(now):
            result.drift_conflict = f"{drift.cause}; repairs are slowed down"
            self._requeue_by(drift.next_repair_at if now < drift.next_repair_at else drift.resets_at)

    async def _read_health_context(self, result: ManifestResult, tracked: TrackedObject) -> None:
        if result.live is None or result.manifest.retained:
            return
        if found := await self._health_contexts.read(result.live, tracked.resource):
            result.health_context, related = found
            self.tracked.append(related)
            if related.watch.error or result.health_context.unreadable:
                self._requeue_by(clock.monotonic() + POLL_SECONDS)


def _may_need_settling(tracked: TrackedObject) -> bool:
    """Looks only at what is cached, so that ordinary objects cost neither a request nor decoding."""
    live = tracked.live
    if live is None:
        return False
    anchored = any(owner.kind == NAMESPACES.kind for owner in live.metadata.owner_references)
    resource = tracked.resource
    return (
        anchored
        or KEPT_FROM in live.metadata.annotations
        or ownership.may_hold_data(resource.group, resource.kind)
    )


def _is_applied(work: ManifestWork, conditions: list[Condition]) -> bool:
    found = find(conditions, APPLIED)
    is_current = found is not None and found.observed_generation in (0, work.metadata.generation)
    return found is not None and is_current and found.status == "True" and found.reason != reasons.RETAINED


def _runs_in_status(work: ManifestWork, manifests: list[ResolvedManifest]) -> dict[str, JobRun]:
    """A manifest that the status shows as Complete has run, even under another agent that stores no runs."""
    complete = {
        entry.resource_meta.ordinal
        for entry in work.status.resource_status.manifests
        if (found := find(entry.conditions, COMPLETE))
        if found.status == "True" and found.observed_generation == work.metadata.generation
        if _is_applied(work, entry.conditions)
    }
    return {
        str(manifest.ref): JobRun(manifest.digest, "Succeeded")
        for manifest in manifests
        if manifest.ordinal in complete
    }
