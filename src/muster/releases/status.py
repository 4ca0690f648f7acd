"""Pure: a release's status. Its size does not grow with the fleet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from muster.api import release as api
from muster.api.conditions import condition, merged
from muster.api.reasons import release as reasons
from muster.api.release import (
    ClusterState,
    ClusterStatus,
    Counts,
    Phase,
    Release,
    ReleaseStatus,
    Revision,
    StageStatus,
)
from muster.api.times import timestamp
from muster.releases.cluster_removal import RemovalPlan
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.stages import StageProgress
from muster.releases.stamps import last_stamp
from muster.releases.waves import Wave
from muster.rollout.engine import RolloutState

_URGENCY = {state: rank for rank, state in enumerate(get_args(ClusterState))}
_STAGE_URGENCY = "Failed", "AwaitingApproval", "Progressing", "Soaking", "Pending", "Succeeded"
_STATES: dict[RolloutState | None, ClusterState] = {
    None: "Pending",
    RolloutState.SUCCEEDED: "Healthy",
    RolloutState.FAILED: "Failed",
    RolloutState.TIMED_OUT: "Failed",
}


@dataclass(frozen=True)
class RolloutSnapshot:
    """How the clusters stand with one revision."""

    revision: Revision
    waves: Sequence[Wave]
    standings: Mapping[str, ClusterProgress]
    course: StageProgress


def cluster_statuses(release: Release, picture: RolloutSnapshot) -> dict[str, ClusterStatus]:
    found = {}
    for stage, waves in _folded(picture):
        for name in (name for index in waves for name in picture.waves[index].clusters):
            standing, state = picture.standings[name], picture.course.states.get(name)
            shown = "Unreachable" if standing.absence else _STATES.get(state, "Progressing")
            cause = standing.absence or (standing.cause if state else "")
            if state is RolloutState.TIMED_OUT and standing.state is not RolloutState.FAILED:
                cause = f"not healthy after {release.spec.rollout.deadline}: {cause}"
            reason = _reason(standing, state) if cause else ""
            found[name] = ClusterStatus(
                name, shown, stage, standing.revision, standing.applied, _cut(cause), reason
            )
    return found


def _reason(standing: ClusterProgress, state: RolloutState | None) -> str:
    if standing.absence:
        return reasons.UNREACHABLE if standing.accepted else reasons.NOT_ACCEPTED
    timed_out = state is RolloutState.TIMED_OUT and standing.state is not RolloutState.FAILED
    return reasons.DEADLINE_EXCEEDED if timed_out else standing.reason


def stage_statuses(picture: RolloutSnapshot, clusters: Mapping[str, ClusterStatus]) -> list[StageStatus]:
    stages, ends = [], picture.course.soak_ends
    for name, waves in _folded(picture):
        state = min((picture.course.waves[index] for index in waves), key=_STAGE_URGENCY.index)
        counts = _count(clusters[each] for index in waves for each in picture.waves[index].clusters)
        stages.append(StageStatus(name, state, counts, timestamp(ends) if state == "Soaking" else None))
    return stages


def failures(clusters: Iterable[ClusterStatus]) -> str:
    first, *others = sorted(clusters, key=lambda each: each.name)
    more = f" (and {len(others)} more {'cluster' if len(others) == 1 else 'clusters'})" if others else ""
    return f"{first.name}: {first.cause}{more}"


def status_of(
    release: Release,
    history: list[Revision],
    picture: RolloutSnapshot,
    stages: list[StageStatus] | None,
    leaving: RemovalPlan,
    works: WorksByCluster,
    problem: str,
) -> ReleaseStatus:
    """`stages` are those of a revision that was rolled back, as they stood when it failed."""
    chosen, course, head = cluster_statuses(release, picture), picture.course, history[-1]
    unchosen = _unchosen("Removing", leaving.waiting, works) + _unchosen("Kept", leaving.kept, works)
    listed, counts = _most_urgent([*chosen.values(), *unchosen]), _count(chosen.values())
    phase, message = _summary(release, head, picture, listed, counts)
    if leaving.removal and leaving.removal.waiting:
        removal = leaving.removal
        message += f". Removing it from {removal.begun + removal.waiting} of {removal.of} clusters needs confirmation"
    status = ReleaseStatus(
        revision=head.number,
        target_revision=picture.revision.number,
        counts=counts,
        stages=stage_statuses(picture, chosen) if stages is None else stages,
        clusters=listed,
        unlisted=len(chosen) + len(unchosen) - len(listed),
        leaving=len(leaving.waiting),
        approval=f"{head.number}/{course.approval}" if course.approval else "",
        position=course.position,
        removal=leaving.removal,
        history=history,
    )
    return announced(release, status, phase, f"{message}. {problem}" if problem else message)


def status_while_deleting(
    release: Release, works: WorksByCluster, causes: Mapping[str, str]
) -> ReleaseStatus:
    listed = _most_urgent(_unchosen("Removing", causes, works))
    status = replace(
        release.status,
        counts=Counts(),
        stages=[],
        approval="",
        removal=None,
        clusters=listed,
        unlisted=len(causes) - len(listed),
        leaving=len(causes),
    )
    return announced(release, status, "Deleting", f"Waiting for {failures(listed)}")


def announced(release: Release, status: ReleaseStatus, phase: Phase, message: str) -> ReleaseStatus:
    generation = release.metadata.generation
    ready = condition(api.READY, phase == "Healthy", phase, message, generation)
    conditions = merged(release.status.conditions, ready)
    return replace(
        status, observed_generation=generation, phase=phase, message=ready.message, conditions=conditions
    )


def _summary(
    release: Release,
    head: Revision,
    picture: RolloutSnapshot,
    listed: Sequence[ClusterStatus],
    counts: Counts,
) -> tuple[Phase, str]:
    course, it = picture.course, f"Revision {head.number}"
    share = f"healthy on {counts.healthy} of {counts.total} {'cluster' if counts.total == 1 else 'clusters'}"
    failed = [each for each in listed if each.state == "Failed"]
    slow = next((f"; {x.name}: {x.cause}" for x in listed if x.state == "Progressing"), "")
    away = f"; {counts.unreachable} out of reach" if counts.unreachable else ""
    if release.spec.paused:
        return "Paused", f"Paused; revision {picture.revision.number} is {share}"
    if head.state == "RolledBack":
        back, busy = picture.revision.number, bool(counts.progressing)
        result = f"Rolling back to revision {back}" if busy else f"Rolled back to revision {back}"
        result += f", which fails on {failures(failed)}" if failed else ""
        return "RollingBack" if busy else "RolledBack", f"{it} failed on {head.failure}. {result}"
    if head.state == "Failed":
        return "Failed", f"{it} failed on {head.failure}"
    if not counts.total:
        return "Blocked", "No cluster is chosen"
    if course.approval:
        return "AwaitingApproval", f"{it} is {share}; the stage {course.approval} waits for approval"
    if course.hold:
        return "Blocked", f"{it} is held: {course.hold}"
    if head.state == "Succeeded" and failed:
        return "Degraded", f"{it} is {share}, and fails on {failures(failed)}"
    if head.state == "RollingOut" or counts.progressing:
        soak = f"; soaking until {timestamp(course.soak_ends)}" if course.soak_ends else ""
        return "Progressing", f"{it} is {share}{away}{slow}{soak}"
    return "Healthy" if counts.healthy else "Degraded", f"{it} is {share}{away}"


def _folded(picture: RolloutSnapshot) -> list[tuple[str, range]]:
    """The waves around the present one singly, and those long before or after it as one entry each."""
    waves, room = picture.waves, api.MAX_LISTED_STAGES - 2
    start, end = 0, len(waves)
    if len(waves) > api.MAX_LISTED_STAGES:
        present = next(
            (i for i, state in enumerate(picture.course.waves) if state != "Succeeded"), len(waves)
        )
        start = max(0, min(present - room // 4, len(waves) - room))
        end = start + room
    entries = [(f"{start} earlier waves", range(start))]
    entries += [(waves[index].name, range(index, index + 1)) for index in range(start, end)]
    return [
        each for each in [*entries, (f"{len(waves) - end} later waves", range(end, len(waves)))] if each[1]
    ]


def _unchosen(state: ClusterState, causes: Mapping[str, str], works: WorksByCluster) -> list[ClusterStatus]:
    return [
        ClusterStatus(name, state, "", _revision(works, name), cause=_cut(x)) for name, x in causes.items()
    ]


def _most_urgent(clusters: list[ClusterStatus]) -> list[ClusterStatus]:
    return sorted(clusters, key=lambda each: (_URGENCY[each.state], each.name))[: api.MAX_LISTED_CLUSTERS]


def _count(clusters: Iterable[ClusterStatus]) -> Counts:
    seen: Counter[str] = Counter()
    for each in clusters:
        seen.update(("total", each.state.lower(), *(["applied"] if each.applied else [])))
    return Counts(**seen)


def _revision(works: WorksByCluster, cluster: str) -> int:
    return max((stamp.revision for stamp in map(last_stamp, works.get(cluster, ())) if stamp), default=0)


def _cut(cause: str) -> str:
    return cause if len(cause) <= api.MAX_CAUSE else f"{cause[: api.MAX_CAUSE - 155]} ... {cause[-150:]}"
