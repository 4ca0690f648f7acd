"""Pure: how far a revision may spread now, and whether it has succeeded or failed.

Waves open in order, each only while all before it are well. So nothing but the soak has to be remembered.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.release import Position, StageState
from muster.api.times import timestamp, unix_time
from muster.releases.cluster_state import ClusterProgress
from muster.releases.waves import Wave
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState, next_step
from muster.rollout.policy import CountOrPercent, RolloutPolicy, StrategyType

_FAILURES = RolloutState.FAILED, RolloutState.TIMED_OUT


@dataclass
class StageProgress:
    states: dict[str, RolloutState] = field(
        default_factory=dict
    )  # Of the clusters that may have the revision.
    waves: list[StageState] = field(default_factory=list)
    position: Position = field(default_factory=Position)
    failed: list[str] = field(default_factory=list)  # Of the first wave that has too many failures.
    approval: str = ""  # The stage that waits for it.
    hold: str = ""  # Why the next wave waits, if time and health alone will not open it.
    soak_ends: float | None = None
    complete: bool = False
    recheck: float | None = None

    def again_in(self, seconds: float | None) -> None:
        if seconds is not None and (self.recheck is None or seconds < self.recheck):
            self.recheck = seconds


def advance(
    waves: Sequence[Wave],
    standings: Mapping[str, ClusterProgress],
    before: Position,
    *,
    deadline: float,
    approved: int,
    paused: bool,
    now: float,
) -> StageProgress:
    """`approved` is the last stage that may start, by its place."""
    course, is_open = StageProgress(position=Position(0, before.passed)), True
    last = max((index for index, wave in enumerate(waves) if wave.clusters), default=-1)
    for index, wave in enumerate(waves):
        if is_open and wave.gate and wave.stage > approved and index <= last:
            course.approval, is_open = wave.gate, False
            state: StageState = "AwaitingApproval"
        else:
            state = "Pending"
        # A cluster that has the revision is judged wherever it is, but a closed wave starts no other.
        starts = is_open and not paused
        members = [name for name in wave.clusters if starts or standings[name].wave is not None]
        over = _judge(course, wave, members, standings, deadline, now) and len(members) == len(wave.clusters)
        if sum(course.states[name] in _FAILURES for name in members) > wave.max_failures:
            state = "Failed"
            course.failed = course.failed or [name for name in members if course.states[name] in _FAILURES]
        elif is_open and (members or not paused):
            course.hold = _hold(wave, standings, first=index == 0, last=index >= last)
            state = _soak(course, wave, index, before, now) if over and not course.hold else "Progressing"
        course.position.started += is_open
        course.waves.append(state)
        is_open = state == "Succeeded"
    course.position.passed = min(course.position.passed, last + 1)  # A cluster that comes later still soaks.
    course.complete = is_open and RolloutState.SUCCEEDED in course.states.values()
    return course


def everywhere(
    waves: Sequence[Wave], standings: Mapping[str, ClusterProgress], deadline: float, now: float
) -> StageProgress:
    """For a revision that is past its stages: any cluster that lacks it gets it at once."""
    course = StageProgress()
    for wave in waves:
        over = _judge(course, wave, wave.clusters, standings, deadline, now)
        failed = any(course.states[name] in _FAILURES for name in wave.clusters)
        course.waves.append("Failed" if failed else "Succeeded" if over else "Progressing")
    return course


def _judge(
    course: StageProgress,
    wave: Wave,
    members: Sequence[str],
    standings: Mapping[str, ClusterProgress],
    deadline: float,
    now: float,
) -> bool:
    """Whether the engine would go on past these clusters."""
    progress = {
        name: ClusterRolloutState(
            RolloutState.BLOCKED if standing.absence else standing.state, standing.since
        )
        for name in members
        for standing in [standings[name]]
    }
    policy = RolloutPolicy(
        StrategyType.BY_GROUP,
        deadline=deadline,
        max_failures=CountOrPercent(min(wave.max_failures, len(members))),
    )
    step = next_step(policy, [RolloutGroup(0, wave.name, members)], progress, now)
    course.states |= step.states
    if RolloutState.PROGRESSING in step.states.values():
        course.again_in(step.recheck)
    return step.group is None


def _hold(wave: Wave, standings: Mapping[str, ClusterProgress], *, first: bool, last: bool) -> str:
    if last:
        return ""
    if first and all(standings[name].absence for name in wave.clusters):
        return f"the first stage, {wave.name}, has no cluster that can be reached"
    # The revision may be what cut them off. That is no proof of failure, and no reason to go on either.
    lost = [name for name in wave.clusters if standings[name].lost]
    if len(lost) > wave.max_failures:
        return f"{lost[0]} went out of reach after it was sent the revision; wait for it, or leave it out"
    return ""


def _soak(course: StageProgress, wave: Wave, index: int, before: Position, now: float) -> StageState:
    if index < before.passed:
        return "Succeeded"
    if wave.soak and wave.clusters:
        since = (index == before.passed and before.healthy_since) or timestamp(now, micro=True)
        if (ends := unix_time(since) + wave.soak) > now:
            course.position.healthy_since, course.soak_ends = since, ends
            course.again_in(ends - now)
            return "Soaking"
    course.position.passed = index + 1
    return "Succeeded"
