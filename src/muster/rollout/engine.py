"""Decides which clusters get a change next, given the results on the others.

The engine has no state and no clock, and does not know what the change is. A caller reports each cluster's state,
gives the change to the step's `start`, and asks again when a state changes or the step's `recheck` has passed.
So a halt is never final: the rollout continues when the failed clusters recover.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from muster.api.rollout import MandatoryGroup
from muster.rollout.policy import RolloutPolicy, StrategyType


class RolloutState(Enum):
    """Where one cluster is in a rollout."""

    NEW = "new"  # It does not have the change.
    BLOCKED = "blocked"  # New, and cannot take the change now. Only a mandatory group waits for it.
    PROGRESSING = "progressing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # The engine derives these two from the time.
    SOAKING = "soaking"
    TIMED_OUT = "timed out"


@dataclass(frozen=True, slots=True)
class ClusterRolloutState:
    """One cluster's state, as the caller reports it."""

    state: RolloutState
    since: float = 0  # When it entered this state with this change, on the clock that `now` is read from.
    cause: str = ""  # For people; the engine does not read it.


@dataclass(frozen=True)
class RolloutGroup:
    """A decision group."""

    index: int
    name: str
    clusters: Sequence[str]

    def __str__(self) -> str:
        return f"group {self.name or self.index}"


@dataclass
class RolloutStep:
    """What a rollout should do now."""

    states: dict[str, RolloutState]  # Of every cluster in the groups, before `start` is acted on.
    start: list[str] = field(default_factory=list)  # The clusters to give the change to.
    group: RolloutGroup | None = None  # The group that the rollout has reached, if it goes group by group.
    halt: str = ""  # Why it is halted, if waiting alone will not let it continue.
    recheck: float | None = None  # Seconds until the next soak or deadline ends.

    def clusters_in(self, *states: RolloutState) -> list[str]:
        return [cluster for cluster, state in self.states.items() if state in states]

    @property
    def complete(self) -> bool:
        """Every cluster has succeeded and soaked."""
        return all(state is RolloutState.SUCCEEDED for state in self.states.values())


_NEW = ClusterRolloutState(RolloutState.NEW)
_FAILURES = RolloutState.FAILED, RolloutState.TIMED_OUT
_IN_PROGRESS = RolloutState.PROGRESSING, RolloutState.SOAKING


def next_step(
    policy: RolloutPolicy,
    groups: Sequence[RolloutGroup],
    progress: Mapping[str, ClusterRolloutState],
    now: float,
) -> RolloutStep:
    """A cluster that is missing from `progress` is new. One that is in no group is ignored."""
    groups = _ordered_groups(groups)
    step = RolloutStep({})
    for cluster in sorted(cluster for group in groups for cluster in group.clusters):
        step.states[cluster], remaining = _state_at(now, progress.get(cluster, _NEW), policy)
        if remaining is not None and (step.recheck is None or remaining < step.recheck):
            step.recheck = remaining
    if policy.pace is StrategyType.ALL:
        step.start = step.clusters_in(RolloutState.NEW)
        return step
    mandatory = [group for group in groups if any(_refers_to(wanted, group) for wanted in policy.mandatory)]
    rest = [group for group in groups if not any(_refers_to(wanted, group) for wanted in policy.mandatory)]
    if any(_advance_group(group, step, 0, mandatory=True) for group in mandatory):
        return step
    if policy.pace is StrategyType.BY_CLUSTER:
        _advance_clusters(step, policy, sum(len(group.clusters) for group in rest))
        return step
    for group in rest:
        if _advance_group(group, step, policy.max_failures.of(len(group.clusters), 0), mandatory=False):
            break
    return step


def unknown_groups(policy: RolloutPolicy, groups: Sequence[RolloutGroup]) -> list[str]:
    """The mandatory groups that the engine skips because they do not exist."""
    return [
        wanted.group_name or str(wanted.group_index)
        for wanted in policy.mandatory
        if not any(_refers_to(wanted, group) for group in groups)
    ]


def _refers_to(wanted: MandatoryGroup, group: RolloutGroup) -> bool:
    return wanted.group_name == group.name if wanted.group_name else wanted.group_index == group.index


def _ordered_groups(groups: Sequence[RolloutGroup]) -> list[RolloutGroup]:
    """The groups by index, with each cluster only in the first group that has it."""
    seen: set[str] = set()
    ordered = []
    for group in sorted(groups, key=lambda group: group.index):
        ordered.append(RolloutGroup(group.index, group.name, sorted(set(group.clusters) - seen)))
        seen.update(group.clusters)
    return ordered


def _state_at(
    now: float, progress: ClusterRolloutState, policy: RolloutPolicy
) -> tuple[RolloutState, float | None]:
    """The state at this time, and the seconds until a soak or deadline changes it."""
    state = progress.state
    if state is RolloutState.SUCCEEDED and policy.soak:
        remaining = progress.since + policy.soak - now
        return (RolloutState.SOAKING, remaining) if remaining > 0 else (state, None)
    if state in (RolloutState.PROGRESSING, RolloutState.FAILED) and policy.deadline is not None:
        remaining = progress.since + policy.deadline - now
        return (state, remaining) if remaining > 0 else (RolloutState.TIMED_OUT, None)
    return state, None


def _advance_group(group: RolloutGroup, step: RolloutStep, budget: int, *, mandatory: bool) -> bool:
    """Starts the group's new clusters, and returns whether later groups must wait."""
    states = [step.states[cluster] for cluster in group.clusters]
    failures = sum(state in _FAILURES for state in states)
    if failures > budget:
        allowed = "a mandatory group allows none" if mandatory else f"maxFailures allows {budget}"
        step.halt = f"{failures} failed in {group}, and {allowed}"
    elif any(state is RolloutState.NEW or state in _IN_PROGRESS for state in states):
        step.start = [cluster for cluster in group.clusters if step.states[cluster] is RolloutState.NEW]
    elif mandatory and RolloutState.BLOCKED in states:
        step.halt = f"{states.count(RolloutState.BLOCKED)} in mandatory {group} cannot take the change yet"
    else:
        return False
    step.group = group
    return True


def _advance_clusters(step: RolloutStep, policy: RolloutPolicy, optional: int) -> None:
    """Starts clusters up to maxConcurrency. `optional` counts those outside the mandatory groups."""
    failures = len(step.clusters_in(*_FAILURES))
    budget = policy.max_failures.of(len(step.states), 0)
    if failures > budget:
        step.halt = f"{failures} failed, and maxFailures allows {budget}"
        return
    slots = policy.max_concurrency.of(optional, optional)
    # A failed cluster is still disrupted, so it keeps its slot until it recovers or times out.
    failed = len(step.clusters_in(RolloutState.FAILED))
    new = step.clusters_in(RolloutState.NEW)
    step.start = new[: max(0, slots - failed - len(step.clusters_in(*_IN_PROGRESS)))]
    if new and failed >= slots and policy.deadline is None:
        step.halt = "failed clusters hold every slot of maxConcurrency, and no progressDeadline frees them"
