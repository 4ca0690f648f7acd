"""Pure: how an action's hooks, tests and takeover change a cluster's progress with its works."""

from dataclasses import replace

from muster.api.cluster_release import ClusterRelease, ReleaseAction
from muster.api.hook_run import HookRunSummary
from muster.api.reasons import release as reasons
from muster.api.release import Release
from muster.api.times import unix_time
from muster.releases.actions import step_of
from muster.releases.cluster_state import ClusterProgress
from muster.releases.hook_runs import hook_cause, is_skipped
from muster.rollout.engine import RolloutState

HOOK_STEPS = "PreHooks", "PostHooks", "Testing", "TakingOver"
_HELM_RECORD = (
    "helm has a record of it, so `helm uninstall` would delete its objects; apply it with --take-over"
)


def with_action(base: ClusterProgress, action: ReleaseAction) -> ClusterProgress:
    """A cluster has its place in a wave from the render on, and its deadline begins again after each event."""
    since = max(base.since, unix_time(action.updated) if action.updated else 0)
    return replace(base, wave=action.wave if base.wave is None else base.wave, since=since)


def with_events(
    release: Release,
    record: ClusterRelease,
    run: HookRunSummary | None,
    base: ClusterProgress,
    works: ClusterProgress,
    now: float,
) -> ClusterProgress:
    """`works` is the progress if the action had no events, and `run` is that of its next one."""
    action = record.spec.action
    step = step_of(action.pending[0]) if action.pending else "Rendering"
    if action.reason:
        return replace(base, state=RolloutState.FAILED, step=step, reason=action.reason, cause=action.message)
    if not action.pending:
        is_quiet = works.state is RolloutState.SUCCEEDED and not works.cause
        return (
            replace(works, reason=reasons.HELM_RECORD, cause=_HELM_RECORD)
            if record.spec.helm_record and is_quiet
            else works
        )
    # Post hooks do not wait for health, which may depend on them.
    is_applied = works.applied or works.step in ("Verifying", "Recording")
    is_healthy = works.step == "Recording" or works.state is RolloutState.SUCCEEDED
    if not (run or step == "PreHooks" or (is_applied if step == "PostHooks" else is_healthy)):
        return replace(works, applied=False) if step == "PostHooks" else works
    event = action.pending[0]
    return replace(
        base,
        state=RolloutState.PROGRESSING,
        step=step,
        due=run is None or run.status.finished or is_skipped(release, record.metadata.namespace, event),
        reason=reasons.HOOK_RUNNING,
        cause=hook_cause(event, run.status.message if run else ""),
        since=now if run is None or run.status.phase else base.since,  # The agent keeps each hook's deadline.
        applied=step in ("Testing", "TakingOver"),
    )
