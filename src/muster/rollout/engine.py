"""Which clusters get a change next, given how it has gone on the others.

The engine has no memory and no clock, and does not know what the change is. A caller reports each cluster's
state, gives the change to `Step.start`, and asks again when a state changes or `Step.recheck` has passed.
So a halt is never final: the rollout goes on when the failures mend.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from muster.api.rollout import MandatoryGroup
from muster.rollout.policy import Pace, Policy


class State(Enum):
    NEW = "new"  # It lacks the change.
    BLOCKED = (
        "blocked"  # It lacks the change and cannot be given it now. Only a mandatory group waits for it.
    )
    PROGRESSING = "progressing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # The engine derives these two from the time.
    SOAKING = "soaking"
    TIMED_OUT = "timed out"


@dataclass(frozen=True, slots=True)
class Progress:
    state: State
    since: float = 0  # When it entered this state with this change, on the clock that `now` is read from.
    cause: str = ""  # For people; the engine does not read it.


@dataclass(frozen=True)
class Group:
    index: int
    name: str
    clusters: Sequence[str]

    def __str__(self) -> str:
        return f"group {self.name or self.index}"


@dataclass
class Step:
    states: dict[str, State]  # Of every cluster in the groups, before `start` is acted on.
    start: list[str] = field(default_factory=list)
    group: Group | None = None  # The group that the rollout has reached, while it goes by groups.
    halt: str = ""  # Why time alone will not take it further.
    recheck: float | None = None  # Seconds until the next soak or deadline ends.

    def having(self, *states: State) -> list[str]:
        return [cluster for cluster, state in self.states.items() if state in states]

    @property
    def complete(self) -> bool:
        """Every cluster has succeeded and soaked."""
        return all(state is State.SUCCEEDED for state in self.states.values())


_NEW = Progress(State.NEW)
_FAILURES = State.FAILED, State.TIMED_OUT
_UNDER_WAY = State.PROGRESSING, State.SOAKING


def next_step(policy: Policy, groups: Sequence[Group], progress: Mapping[str, Progress], now: float) -> Step:
    """A cluster that `progress` leaves out is new. One that is in no group is ignored."""
    groups = _in_order(groups)
    step = Step({})
    for cluster in sorted(cluster for group in groups for cluster in group.clusters):
        step.states[cluster], left = _at(now, progress.get(cluster, _NEW), policy)
        if left is not None and (step.recheck is None or left < step.recheck):
            step.recheck = left
    if policy.pace is Pace.ALL:
        step.start = step.having(State.NEW)
        return step
    mandatory = [group for group in groups if any(_names(each, group) for each in policy.mandatory)]
    rest = [group for group in groups if not any(_names(each, group) for each in policy.mandatory)]
    if any(_stops_at(group, step, 0, mandatory=True) for group in mandatory):
        return step
    if policy.pace is Pace.BY_CLUSTER:
        _fill_slots(step, policy, sum(len(group.clusters) for group in rest))
        return step
    for group in rest:
        if _stops_at(group, step, policy.max_failures.of(len(group.clusters), 0), mandatory=False):
            break
    return step


def unknown_groups(policy: Policy, groups: Sequence[Group]) -> list[str]:
    """The mandatory groups that the engine passes over because there are none such."""
    return [
        each.group_name or str(each.group_index)
        for each in policy.mandatory
        if not any(_names(each, group) for group in groups)
    ]


def _names(wanted: MandatoryGroup, group: Group) -> bool:
    return wanted.group_name == group.name if wanted.group_name else wanted.group_index == group.index


def _in_order(groups: Sequence[Group]) -> list[Group]:
    """By index, with each cluster only in the first group that has it."""
    seen: set[str] = set()
    ordered = []
    for group in sorted(groups, key=lambda group: group.index):
        ordered.append(Group(group.index, group.name, sorted(set(group.clusters) - seen)))
        seen.update(group.clusters)
    return ordered


def _at(now: float, progress: Progress, policy: Policy) -> tuple[State, float | None]:
    """The state at this time, and the seconds until time alone changes it."""
    state = progress.state
    if state is State.SUCCEEDED and policy.soak:
        left = progress.since + policy.soak - now
        return (State.SOAKING, left) if left > 0 else (state, None)
    if state in (State.PROGRESSING, State.FAILED) and policy.deadline is not None:
        left = progress.since + policy.deadline - now
        return (state, left) if left > 0 else (State.TIMED_OUT, None)
    return state, None


def _stops_at(group: Group, step: Step, budget: int, *, mandatory: bool) -> bool:
    """Starts what the group lacks, and says whether the groups after it must wait."""
    states = [step.states[cluster] for cluster in group.clusters]
    failures = sum(state in _FAILURES for state in states)
    if failures > budget:
        allowed = "a mandatory group allows none" if mandatory else f"maxFailures allows {budget}"
        step.halt = f"{failures} failed in {group}, and {allowed}"
    elif any(state is State.NEW or state in _UNDER_WAY for state in states):
        step.start = [cluster for cluster in group.clusters if step.states[cluster] is State.NEW]
    elif mandatory and State.BLOCKED in states:
        step.halt = f"{states.count(State.BLOCKED)} in mandatory {group} cannot take the change yet"
    else:
        return False
    step.group = group
    return True


def _fill_slots(step: Step, policy: Policy, optional: int) -> None:
    failures = len(step.having(*_FAILURES))
    budget = policy.max_failures.of(len(step.states), 0)
    if failures > budget:
        step.halt = f"{failures} failed, and maxFailures allows {budget}"
        return
    slots = policy.max_concurrency.of(optional, optional)
    # A failed cluster is still disturbed, so it keeps its slot until it mends or times out.
    failed = len(step.having(State.FAILED))
    new = step.having(State.NEW)
    step.start = new[: max(0, slots - failed - len(step.having(*_UNDER_WAY)))]
    if new and failed >= slots and policy.deadline is None:
        step.halt = "failed clusters hold every slot of maxConcurrency, and no progressDeadline frees them"
