"""Pure: a release's status. Its size does not grow with the fleet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from muster.api import release as api
from muster.api.cluster_release import ReleaseAction
from muster.api.conditions import condition, merged
from muster.api.reasons import release as reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import (
    ClusterState,
    ClusterStatus,
    Counts,
    KeptStatus,
    Phase,
    Release,
    ReleaseStatus,
    RemovalStatus,
    Revision,
    StageStatus,
)
from muster.api.times import timestamp
from muster.api.work import PRUNING, WorkSummary
from muster.releases.actions import step_of
from muster.releases.cluster_removal import RemovalPlan
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.stages import StageProgress, await_window
from muster.releases.stamps import stamps_of
from muster.releases.waves import Wave
from muster.rollout.engine import RolloutState
from muster.text import counted, listed
from muster.works.reports import current_conditions

_URGENCY = {state: rank for rank, state in enumerate(get_args(ClusterState))}
_STAGE_URGENCY = (
    "Failed",
    "AwaitingApproval",
    "AwaitingWindow",
    "Progressing",
    "Checking",
    "Soaking",
    "Pending",
    "Succeeded",
)
_STATES: dict[RolloutState | None, ClusterState] = {
    None: "Pending",
    RolloutState.SUCCEEDED: "Healthy",
    RolloutState.FAILED: "Failed",
    RolloutState.TIMED_OUT: "Failed",
}
_BLOCKED_STATES: dict[str, ClusterState] = {
    reasons.PAUSED: "Paused",
    reasons.AGENT_UNSUPPORTED: "Held",
    reasons.NO_TEAM_ACCESS: "Held",
    reasons.LARGE_DROP: "Held",
}
# The first few clusters in the list have room for the end of a hook's log.
_DETAILED_CLUSTERS, _MAX_DETAILED_CAUSE = 3, 1500


@dataclass(frozen=True)
class RolloutSnapshot:
    """How far the selected clusters are."""

    revisions: Sequence[int]  # Those that they should have, in order. After a rollback there can be several.
    waves: Sequence[Wave]
    clusters: Mapping[str, ClusterProgress]
    stages: StageProgress


def cluster_statuses(release: Release, snapshot: RolloutSnapshot) -> dict[str, ClusterStatus]:
    return {
        name: _cluster_status(release, name, stage, snapshot.clusters[name], snapshot.stages.states.get(name))
        for stage, waves in _folded(snapshot)
        for index in waves
        for name in snapshot.waves[index].clusters
    }


def _cluster_status(
    release: Release, name: str, stage: str, progress: ClusterProgress, state: RolloutState | None
) -> ClusterStatus:
    """`state` is None until the cluster's turn."""
    shown, reason, cause = _STATES.get(state, "Progressing"), progress.reason, progress.cause
    if progress.blocked:
        shown = _BLOCKED_STATES.get(progress.blocked, "Unreachable")
        reason, cause = progress.blocked, progress.blocked_cause
    elif state is None or not cause:
        reason = cause = ""
    elif state is RolloutState.TIMED_OUT and progress.state is not RolloutState.FAILED:
        reason, cause = (
            reasons.DEADLINE_EXCEEDED,
            f"not healthy after {release.spec.rollout.deadline}: {cause}",
        )
    return ClusterStatus(
        name,
        shown,
        stage,
        progress.revision,
        progress.applied,
        _cut(
            cause,
            _MAX_DETAILED_CAUSE if reason in (reasons.HOOK_FAILED, reasons.RENDER_FAILED) else api.MAX_CAUSE,
        ),
        reason,
        progress.step if state and (progress.wave is not None or not progress.blocked) else "Waiting",
        progress.last_good,
        progress.retained,
    )


def stage_statuses(snapshot: RolloutSnapshot, clusters: Mapping[str, ClusterStatus]) -> list[StageStatus]:
    stages, ends = [], snapshot.stages.soak_ends
    for name, waves in _folded(snapshot):
        state = min((snapshot.stages.waves[index] for index in waves), key=_STAGE_URGENCY.index)
        counts = _count(clusters[member] for index in waves for member in snapshot.waves[index].clusters)
        stages.append(StageStatus(name, state, counts, timestamp(ends) if state == "Soaking" else None))
    return stages


def describe_failures(clusters: Iterable[ClusterStatus]) -> str:
    first, *others = sorted(clusters, key=lambda cluster: cluster.name)
    return f"{first.name}: {first.cause}" + (
        f" (and {counted(len(others), 'more cluster')})" if others else ""
    )


def status_of(
    release: Release,
    history: list[Revision],
    snapshot: RolloutSnapshot,
    stages: list[StageStatus] | None,
    removal: RemovalPlan,
    works: WorksByCluster,
    problem: str,
) -> ReleaseStatus:
    """`stages` are those of a revision that was rolled back, as they were when it failed."""
    selected, progress, head = cluster_statuses(release, snapshot), snapshot.stages, history[-1]
    others = _unselected("Removing", removal.waiting, works) + _unselected("Kept", removal.kept, works)
    shown, counts = _most_urgent([*selected.values(), *others]), _count(selected.values())
    phase, message = _summary(release, head, snapshot, shown, counts)
    status = ReleaseStatus(
        revision=head.number,
        target_revision=snapshot.revisions[-1],
        counts=counts,
        stages=stage_statuses(snapshot, selected) if stages is None else stages,
        clusters=shown,
        unlisted=len(selected) + len(others) - len(shown),
        leaving=len(removal.waiting),
        approval=f"{head.number}/{progress.approval}" if progress.approval else "",
        position=progress.position,
        removal=removal.status,
        history=history,
    )
    build = release.status.build.message if release.status.build else ""
    sentences = [message, _guarded(removal.status), problem, build[:1].upper() + build[1:]]
    return with_phase(release, status, phase, ". ".join(filter(None, sentences)))


def with_kept(status: ReleaseStatus, kept: Sequence[KeptStatus]) -> ReleaseStatus:
    return replace(status, kept=list(kept[: api.MAX_LISTED_KEPT]), kept_total=len(kept))


def with_failed_hooks(status: ReleaseStatus, failures: Mapping[str, ReleaseAction]) -> ReleaseStatus:
    """Marks the clusters on which a delete hook has failed."""
    clusters = [
        replace(
            cluster,
            reason=reasons.HOOK_FAILED,
            cause=_cut(action.message, _MAX_DETAILED_CAUSE),
            step=step_of(action.pending[0]),
        )
        if (action := failures.get(cluster.name))
        else cluster
        for cluster in status.clusters
    ]
    return replace(status, clusters=_most_urgent(clusters)) if failures else status


def _guarded(removal: RemovalStatus | None) -> str:
    if not (removal and removal.waiting):
        return ""
    message = (
        f"Removing it from {removal.begun + removal.waiting} of {removal.of} clusters needs confirmation"
    )
    unnamed = [""] * (removal.begun - len(removal.removed))
    gone = listed([*removal.removed, *unnamed], min(len(removal.removed), 5))
    return f"{message}; it is already removed from {gone}" if removal.removed else message


def status_while_deleting(
    release: Release, works: WorksByCluster, causes: Mapping[str, str]
) -> ReleaseStatus:
    shown = _most_urgent(_unselected("Removing", causes, works))
    status = replace(
        release.status,
        counts=Counts(),
        stages=[],
        approval="",
        removal=None,
        clusters=shown,
        unlisted=len(causes) - len(shown),
        leaving=len(causes),
    )
    return with_phase(release, status, "Deleting", f"Waiting for {describe_failures(shown)}")


def with_phase(release: Release, status: ReleaseStatus, phase: Phase, message: str) -> ReleaseStatus:
    generation = release.metadata.generation
    ready = condition(api.READY, phase == "Healthy", phase, message, generation)
    conditions = merged(release.status.conditions, ready)
    return replace(
        status, observed_generation=generation, phase=phase, message=ready.message, conditions=conditions
    )


def _summary(
    release: Release,
    head: Revision,
    snapshot: RolloutSnapshot,
    shown: Sequence[ClusterStatus],
    counts: Counts,
) -> tuple[Phase, str]:
    stages, it = snapshot.stages, f"Revision {head.number}"
    share = f"healthy on {counts.healthy} of {counted(counts.total, 'cluster')}"
    failed = [cluster for cluster in shown if cluster.state == "Failed"]
    slow = next((f"; {x.name}: {x.cause}" for x in shown if x.state == "Progressing"), "")
    blocked = f"; {counts.unreachable} unreachable" if counts.unreachable else ""
    blocked += f"; {counts.paused} paused" if counts.paused else ""
    held = [cluster for cluster in shown if cluster.state == "Held"]
    blocked += f"; held on {describe_failures(held)}" if held else ""
    if release.spec.paused:
        return "Paused", f"Paused; revision {snapshot.revisions[-1]} is {share}"
    if head.state == "RolledBack":
        target = f"revision{'s' * (len(snapshot.revisions) > 1)} {listed(map(str, snapshot.revisions))}"
        result = f"Rolling back to {target}" if counts.progressing else f"Rolled back to {target}"
        result += f", but not on {describe_failures(failed)}" if failed else ""
        adjusted = [cluster for cluster in shown if cluster.reason == work_reasons.LIVE_VALUES_KEPT]
        result += f", with differences on {describe_failures(adjusted)}" if adjusted else ""
        return (
            "RollingBack" if counts.progressing else "RolledBack",
            f"{it} failed on {head.failure}. {result}{blocked}",
        )
    if head.state == "Failed":
        return "Failed", f"{it} failed on {head.failure}"
    if not counts.total:
        return "Blocked", "No cluster is selected"
    if held and counts.held + counts.unreachable == counts.total:
        return "Blocked", f"{it} is held on {describe_failures(held)}"
    if stages.approval:
        return "AwaitingApproval", f"{it} is {share}; the stage {stages.approval} waits for approval"
    if stages.hold:
        return "Blocked", f"{it} is held: {stages.hold}"
    if head.succeeded and failed:
        return "Degraded", f"{it} is {share}, and fails on {describe_failures(failed)}"
    if counts.paused == counts.total:
        return "Paused", "It is paused on every cluster"
    if waiting := await_window(stages, snapshot.clusters, snapshot.clusters):
        return "AwaitingWindow", f"{it} is {share}{blocked}; {waiting}: {snapshot.clusters[waiting].cause}"
    if head.state == "RollingOut" or counts.progressing:
        soak = f"; soaking until {timestamp(stages.soak_ends)}" if stages.soak_ends else ""
        if stages.checking is not None:
            soak = (
                f"; the stage {snapshot.waves[stages.checking].name} has not passed: {stages.verdict.cause}"
            )
        return "Progressing", f"{it} is {share}{blocked}{slow}{soak}"
    retaining = [cluster for cluster in shown if cluster.reason == reasons.SUCCESSOR_WAITING]
    blocked += f"; on {describe_failures(retaining)}" if retaining else ""
    return "Healthy" if counts.healthy and not counts.held else "Degraded", f"{it} is {share}{blocked}"


def _folded(snapshot: RolloutSnapshot) -> list[tuple[str, range]]:
    """The waves around the present one singly, and those long before or after it as one entry cluster."""
    waves, room = snapshot.waves, api.MAX_LISTED_STAGES - 2
    start, end = 0, len(waves)
    if len(waves) > api.MAX_LISTED_STAGES:
        present = next(
            (i for i, state in enumerate(snapshot.stages.waves) if state != "Succeeded"), len(waves)
        )
        start = max(0, min(present - room // 4, len(waves) - room))
        end = start + room
    entries = [(f"{start} earlier waves", range(start))]
    entries += [(waves[index].name, range(index, index + 1)) for index in range(start, end)]
    return [
        entry for entry in [*entries, (f"{len(waves) - end} later waves", range(end, len(waves)))] if entry[1]
    ]


def _unselected(state: ClusterState, causes: Mapping[str, str], works: WorksByCluster) -> list[ClusterStatus]:
    return [
        ClusterStatus(
            name,
            state,
            "",
            stamps[0].revision if stamps else 0,
            cause=_cut("; ".join([cause, *_held_back(works.get(name, ()))])),
            last_good=max((number for stamp in stamps for number in stamp.good), default=0),
            retained=sum(stamp.retained for stamp in stamps),
        )
        for name, cause in causes.items()
        for stamps in [stamps_of(works.get(name, ()))]
    ]


def _held_back(works: Iterable[WorkSummary]) -> list[str]:
    """Says which dropped objects the agent has not deleted, since no manifest or list shows them."""
    found = (current_conditions(work).get(PRUNING) for work in works if not work.deleting)
    return [pruning.message for pruning in found if pruning]


def _most_urgent(clusters: list[ClusterStatus]) -> list[ClusterStatus]:
    ordered = sorted(clusters, key=lambda cluster: (_URGENCY[cluster.state], not cluster.cause, cluster.name))
    brief = (replace(x, cause=_cut(x.cause)) for x in ordered[_DETAILED_CLUSTERS : api.MAX_LISTED_CLUSTERS])
    return [*ordered[:_DETAILED_CLUSTERS], *brief]


def _count(clusters: Iterable[ClusterStatus]) -> Counts:
    seen: Counter[str] = Counter()
    for cluster in clusters:
        seen.update(("total", cluster.state.lower(), *(["applied"] if cluster.applied else [])))
    return Counts(**seen)


def _cut(cause: str, most: int = api.MAX_CAUSE) -> str:
    """It keeps the start, and as much of the end as the limit has over 350 characters."""
    return cause if len(cause) <= most else f"{cause[:345]} ... {cause[350 - most :]}"
