"""Pure: which waves of a revision may start now, and whether it has succeeded or failed.

A wave starts only when all earlier waves are healthy. So nothing but the soak has to be stored.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.reasons import release as reasons
from muster.api.release import Position, StageState
from muster.api.times import timestamp, unix_time
from muster.releases.cluster_state import ClusterProgress
from muster.releases.gates import UNASKED, GateVerdict
from muster.releases.waves import Wave
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState, next_step
from muster.rollout.policy import CountOrPercent, RolloutPolicy, StrategyType

FAILURES = RolloutState.FAILED, RolloutState.TIMED_OUT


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
    checking: int | None = None  # The wave whose gates are to be asked now.
    verdict: GateVerdict = UNASKED  # Theirs.
    complete: bool = False
    recheck: float | None = None

    def again_in(self, seconds: float | None) -> None:
        if seconds is not None and (self.recheck is None or seconds < self.recheck):
            self.recheck = seconds


def advance(
    waves: Sequence[Wave],
    clusters: Mapping[str, ClusterProgress],
    before: Position,
    *,
    deadline: float,
    approved: int,
    paused: bool,
    now: float,
    verdicts: Mapping[int, GateVerdict] | None = None,
) -> StageProgress:
    """`approved` is the index of the last stage that may start. `verdicts` are those of the gates, by wave."""
    result, is_open = StageProgress(position=Position(0, before.passed)), True
    last = max((index for index, wave in enumerate(waves) if wave.clusters), default=-1)
    for index, wave in enumerate(waves):
        if is_open and wave.approval and wave.stage > approved and index <= last:
            result.approval, is_open = wave.approval, False
            state: StageState = "AwaitingApproval"
        else:
            state = "Pending"
        # A cluster that has the revision is judged wherever it is, but a closed wave starts no other.
        starts = is_open and not paused
        members = [name for name in wave.clusters if starts or clusters[name].wave is not None]
        finished = _judge(result, wave, members, clusters, deadline, now) and len(members) == len(
            wave.clusters
        )
        if sum(result.states[name] in FAILURES for name in members) > wave.max_failures:
            state = "Failed"
            result.failed = result.failed or [name for name in members if result.states[name] in FAILURES]
        elif is_open and (members or not paused):
            result.hold = _hold(wave, clusters, first=index == 0, last=index >= last)
            if finished and not result.hold:
                state = _pass(result, wave, index, before, now, (verdicts or {}).get(index, UNASKED))
            else:
                state = "AwaitingWindow" if await_window(result, clusters, members) else "Progressing"
        result.position.started += is_open
        result.waves.append(state)
        is_open = state == "Succeeded"
    result.position.passed = min(result.position.passed, last + 1)  # A cluster that comes later still soaks.
    result.complete = is_open and RolloutState.SUCCEEDED in result.states.values()
    return result


def everywhere(
    waves: Sequence[Wave], clusters: Mapping[str, ClusterProgress], deadline: float, now: float
) -> StageProgress:
    """For a revision that is past its stages: any cluster that lacks it gets it at once."""
    result = StageProgress()
    for wave in waves:
        finished = _judge(result, wave, wave.clusters, clusters, deadline, now)
        failed = any(result.states[name] in FAILURES for name in wave.clusters)
        result.waves.append("Failed" if failed else "Succeeded" if finished else "Progressing")
    return result


def await_window(result: StageProgress, clusters: Mapping[str, ClusterProgress], names: Iterable[str]) -> str:
    """The first of these clusters that waits for a window, if no other is still at work."""
    busy = [name for name in names if result.states.get(name) is RolloutState.PROGRESSING]
    return (
        min(busy, default="") if all(clusters[name].reason == reasons.OUTSIDE_WINDOW for name in busy) else ""
    )


def _judge(
    result: StageProgress,
    wave: Wave,
    members: Sequence[str],
    clusters: Mapping[str, ClusterProgress],
    deadline: float,
    now: float,
) -> bool:
    """Records these clusters' states, and returns whether the rollout may go past them."""
    progress = {
        name: ClusterRolloutState(
            RolloutState.BLOCKED if clusters[name].blocked else clusters[name].state, clusters[name].since
        )
        for name in members
    }
    policy = RolloutPolicy(
        StrategyType.BY_GROUP,
        deadline=deadline,
        max_failures=CountOrPercent(min(wave.max_failures, len(members))),
    )
    step = next_step(policy, [RolloutGroup(0, wave.name, members)], progress, now)
    result.states |= step.states
    if RolloutState.PROGRESSING in step.states.values():
        result.again_in(step.recheck)
    return step.group is None


def _hold(wave: Wave, clusters: Mapping[str, ClusterProgress], *, first: bool, last: bool) -> str:
    if last:
        return ""
    if first and all(clusters[name].blocked for name in wave.clusters):
        return f"the first stage, {wave.name}, has no cluster that can be reached"
    # The revision may be what cut them off. That is no proof of failure, and no reason to go on either.
    lost = [name for name in wave.clusters if clusters[name].lost]
    if len(lost) > wave.max_failures:
        return f"{lost[0]} became unreachable after it was sent the revision; wait for it, or leave it out"
    return ""


def _pass(
    result: StageProgress, wave: Wave, index: int, before: Position, now: float, verdict: GateVerdict
) -> StageState:
    """A healthy wave soaks, and then has to pass its gates."""
    if index < before.passed:
        return "Succeeded"
    since = (index == before.passed and before.healthy_since) or timestamp(now, micro=True)
    if wave.soak and wave.clusters and (ends := unix_time(since) + wave.soak) > now:
        result.position.healthy_since, result.soak_ends = since, ends
        result.again_in(ends - now)
        return "Soaking"
    if wave.gates and wave.clusters and verdict.result != "Passed":
        result.position.healthy_since, result.checking, result.verdict = since, index, verdict
        return "Failed" if verdict.result == "Failed" else "Checking"
    result.position.passed = index + 1
    return "Succeeded"
