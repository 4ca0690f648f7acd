"""Whole rollouts on a virtual clock, over random fleets whose clusters succeed, fail or never answer."""

import math
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from muster.api.rollout import MandatoryGroup
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState, next_step
from muster.rollout.policy import CountOrPercent, RolloutPolicy, StrategyType

SHARES = st.builds(CountOrPercent, st.integers(0, 5)) | st.builds(
    CountOrPercent, st.integers(0, 100), st.just(True)
)
POLICIES = st.builds(
    RolloutPolicy,
    st.sampled_from(StrategyType),
    st.sampled_from([0, 3, 20]),
    st.sampled_from([None, 12, 40]),
    SHARES,
    SHARES,
    st.lists(st.builds(MandatoryGroup, st.sampled_from(["", "canary"]), st.integers(0, 5)), max_size=2).map(
        tuple
    ),
)


@st.composite
def fleets(draw, outcomes=(*[RolloutState.SUCCEEDED] * 5, RolloutState.FAILED, RolloutState.PROGRESSING)):
    """Groups, and for each cluster how its change ends and after how long."""
    sizes = draw(st.lists(st.integers(0, 6), min_size=1, max_size=5))
    names = draw(st.permutations([f"c{number:02}" for number in range(sum(sizes))]))
    rest = iter(names)
    groups = [
        RolloutGroup(index, draw(st.sampled_from(["", "", "canary"])), [next(rest) for _ in range(size)])
        for index, size in enumerate(sizes)
    ]
    return groups, {name: (draw(st.sampled_from(outcomes)), draw(st.integers(1, 10))) for name in names}


@dataclass
class Simulation:
    """Simulates a rollout. Each cluster's state is computed here, independently of the engine."""

    policy: RolloutPolicy
    groups: list
    results: dict

    def __post_init__(self):
        self.now, self.started = 0, {}

    def progress(self, name):
        outcome, took = self.results[name]
        ended = self.started[name] + took
        if outcome is RolloutState.PROGRESSING or self.now < ended:
            return ClusterRolloutState(RolloutState.PROGRESSING, self.started[name])
        return ClusterRolloutState(outcome, ended)

    def done(self, name):
        progress = name in self.started and self.progress(name)
        return (
            progress
            and progress.state is RolloutState.SUCCEEDED
            and self.now >= progress.since + self.policy.soak
        )

    def timed_out(self, name):
        progress, deadline = self.progress(name), self.policy.deadline
        return (
            progress.state is not RolloutState.SUCCEEDED
            and deadline
            and self.now >= progress.since + deadline
        )

    def failed(self, name):
        return name in self.started and bool(
            self.progress(name).state is RolloutState.FAILED or self.timed_out(name)
        )

    def is_mandatory(self, group):
        return any(
            wanted.group_name == group.name if wanted.group_name else wanted.group_index == group.index
            for wanted in self.policy.mandatory
        )

    def play(self, check=lambda start: None):
        """Asks the engine only when a state changes or it asks to be, and returns its last step."""
        for _ in range(4 * len(self.results) + 1):
            progress = {name: self.progress(name) for name in self.started}
            step = next_step(self.policy, self.groups, progress, self.now)
            if step.start:
                assert not self.started.keys() & set(step.start)
                check(step.start)
                self.started |= dict.fromkeys(step.start, self.now)
                continue
            events = [at + self.results[name][1] for name, at in self.started.items()]
            events = [at for at in events if at > self.now] + (
                [self.now + step.recheck] if step.recheck else []
            )
            if not events:
                return step
            self.now = min(events)
        raise AssertionError("the rollout does not end")


def size(share, total, otherwise):
    count = math.ceil(share.amount * total / 100) if share.percent else share.amount
    return count if 0 < count <= total else otherwise


@settings(max_examples=400)
@given(POLICIES.filter(lambda policy: policy.pace is not StrategyType.ALL), fleets())
def test_budgets_are_never_exceeded(policy, fleet):
    run = Simulation(policy, *fleet)
    order = sorted(run.groups, key=lambda group: (not run.is_mandatory(group), group.index))

    def check(start):
        position = next(at for at, group in enumerate(order) if start[0] in group.clusters)
        by_group = policy.pace is StrategyType.BY_GROUP or run.is_mandatory(order[position])
        for group in order[:position]:
            if run.is_mandatory(group):
                assert all(map(run.done, group.clusters))
            elif by_group:
                assert all(run.done(name) or run.failed(name) for name in group.clusters)
                assert sum(map(run.failed, group.clusters)) <= size(
                    policy.max_failures, len(group.clusters), 0
                )
        if by_group:
            assert sorted(start) == sorted(order[position].clusters)
            return
        optional = sum(len(group.clusters) for group in order if not run.is_mandatory(group))
        busy = [name for name in run.started if not run.done(name) and not run.timed_out(name)]
        assert len(busy) + len(start) <= size(policy.max_concurrency, optional, optional)
        assert sum(map(run.failed, run.started)) <= size(policy.max_failures, len(run.results), 0)

    run.play(check)


@settings(max_examples=200)
@given(POLICIES, fleets([RolloutState.SUCCEEDED]))
def test_a_healthy_fleet_always_gets_the_change(policy, fleet):
    assert Simulation(policy, *fleet).play().complete


@settings(max_examples=300)
@given(POLICIES, fleets())
def test_a_rollout_ends_with_every_cluster_started_or_a_reason(policy, fleet):
    run = Simulation(policy, *fleet)
    step = run.play()
    silent = step.clusters_in(RolloutState.PROGRESSING)
    assert run.started.keys() == run.results.keys() or step.halt or silent
    assert not (silent and policy.deadline)


@given(POLICIES, fleets(), st.data())
def test_the_order_of_the_input_does_not_matter(policy, fleet, data):
    groups, results = fleet
    states = st.sampled_from(
        [
            RolloutState.NEW,
            RolloutState.NEW,
            RolloutState.BLOCKED,
            RolloutState.SUCCEEDED,
            RolloutState.FAILED,
        ]
    )
    progress = {name: ClusterRolloutState(data.draw(states)) for name in results}
    backwards = [RolloutGroup(group.index, group.name, group.clusters[::-1]) for group in reversed(groups)]
    assert next_step(policy, groups, progress, 30) == next_step(policy, backwards, progress, 30)
