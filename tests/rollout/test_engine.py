import msgspec
import pytest

from muster.api.rollout import RolloutStrategy
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState, next_step, unknown_groups
from muster.rollout.policy import CountOrPercent, InvalidStrategy, RolloutPolicy, StrategyType, read_policy

NOW = 1000
GROUPS = [RolloutGroup(0, "canary", "ef"), RolloutGroup(1, "", "ab"), RolloutGroup(2, "", "cd")]
CANARY = {"mandatoryDecisionGroups": [{"groupName": "canary"}]}


def policy(type, **limits):
    strategy = {"type": type, type[0].lower() + type[1:]: limits}
    return read_policy(msgspec.convert(strategy, RolloutStrategy))


def progressive(**limits):
    return policy("Progressive", **limits)


def per_group(**limits):
    return policy("ProgressivePerGroup", **limits)


def step(policy, groups=GROUPS, **clusters):
    """Each keyword is a state, with one letter for each cluster that has been in it for 10 s."""
    states = {name: RolloutState[state.upper()] for state, names in clusters.items() for name in names}
    return next_step(
        policy, groups, {name: ClusterRolloutState(state, NOW - 10) for name, state in states.items()}, NOW
    )


@pytest.mark.parametrize(
    ("policy", "clusters", "start"),
    [
        (RolloutPolicy(), {}, "abcdef"),
        (RolloutPolicy(), {"failed": "ab", "progressing": "c", "blocked": "d"}, "ef"),
        (progressive(), {}, "abcdef"),
        (progressive(maxConcurrency=2), {}, "ab"),
        (progressive(maxConcurrency="2"), {}, "ab"),
        (progressive(maxConcurrency="34%"), {}, "abc"),
        (progressive(maxConcurrency=7), {}, "abcdef"),
        (progressive(maxConcurrency=2), {"succeeded": "a", "progressing": "b"}, "c"),
        (progressive(maxConcurrency=2), {"progressing": "ef"}, ""),
        (progressive(maxConcurrency=2), {"blocked": "a"}, "bc"),
        (progressive(maxConcurrency=2, minSuccessTime="11s"), {"succeeded": "a"}, "b"),
        (progressive(maxConcurrency=2, minSuccessTime="10s"), {"succeeded": "a"}, "bc"),
        (progressive(maxConcurrency=2, maxFailures=1), {"failed": "a"}, "b"),
        (progressive(maxConcurrency=2, maxFailures=1, progressDeadline="5s"), {"failed": "a"}, "bc"),
        (progressive(maxConcurrency=1, maxFailures="1%", progressDeadline="5s"), {"progressing": "a"}, "b"),
        (progressive(maxConcurrency=1, **CANARY), {}, "ef"),
        (progressive(**CANARY), {"succeeded": "e", "progressing": "f"}, ""),
        (progressive(minSuccessTime="1m", **CANARY), {"succeeded": "ef"}, ""),
        (progressive(maxConcurrency="50%", **CANARY), {"succeeded": "ef"}, "ab"),
        (progressive(maxConcurrency=2, **CANARY), {"succeeded": "efa", "progressing": "b"}, "c"),
        (progressive(maxConcurrency=1, mandatoryDecisionGroups=[{"groupIndex": 2}]), {}, "cd"),
        (progressive(maxConcurrency=1, mandatoryDecisionGroups=[{"groupName": "none"}]), {}, "a"),
        (per_group(), {}, "ef"),
        (per_group(), {"succeeded": "e", "progressing": "f"}, ""),
        (per_group(), {"succeeded": "ef"}, "ab"),
        (per_group(), {"succeeded": "e", "blocked": "f"}, "ab"),
        (per_group(minSuccessTime="1m"), {"succeeded": "ef"}, ""),
        (per_group(maxFailures="50%"), {"succeeded": "ea", "failed": "fb"}, "cd"),
        (per_group(maxFailures=1, progressDeadline="5s"), {"succeeded": "e", "progressing": "f"}, "ab"),
        (per_group(mandatoryDecisionGroups=[{"groupIndex": 2}, {"groupIndex": 1}]), {}, "ab"),
        # Going back to the last template must not be held up by a later group that is unhealthy on it.
        (per_group(), {"failed": "c", "succeeded": "abd"}, "ef"),
    ],
)
def test_who_starts(policy, clusters, start):
    result = step(policy, **clusters)
    assert ("".join(result.start), result.halt) == (start, "")


@pytest.mark.parametrize(
    ("policy", "clusters", "halt"),
    [
        (progressive(), {"failed": "f"}, "1 failed, and maxFailures allows 0"),
        (progressive(maxFailures=1), {"failed": "ab"}, "2 failed, and maxFailures allows 1"),
        (progressive(maxFailures=7), {"failed": "a"}, "maxFailures allows 0"),
        (progressive(progressDeadline="10s"), {"progressing": "a"}, "1 failed"),
        (progressive(maxConcurrency=1, maxFailures=3), {"failed": "a"}, "hold every slot"),
        (
            progressive(maxFailures=3, **CANARY),
            {"failed": "e"},
            "group canary, and a mandatory group allows none",
        ),
        (progressive(**CANARY), {"succeeded": "e", "blocked": "f"}, "mandatory group canary cannot take"),
        (per_group(), {"succeeded": "ef", "failed": "a"}, "1 failed in group 1"),
        (per_group(maxFailures=1, **CANARY), {"succeeded": "e", "failed": "f"}, "allows none"),
    ],
)
def test_what_halts(policy, clusters, halt):
    result = step(policy, **clusters)
    assert result.start == []
    assert halt in result.halt


def test_recheck_is_the_first_soak_or_deadline_to_end():
    limits = progressive(minSuccessTime="1m", progressDeadline="30s")
    assert step(limits).recheck is None
    assert step(limits, succeeded="a").recheck == 50
    assert step(limits, succeeded="a", progressing="b").recheck == 20


def test_a_rollout_is_complete_only_after_the_last_soak():
    assert step(progressive(minSuccessTime="10s"), succeeded="abcdef").complete
    assert not step(progressive(minSuccessTime="11s"), succeeded="abcdef").complete


def test_a_cluster_in_two_groups_counts_once_and_one_in_none_not_at_all():
    groups = [RolloutGroup(1, "", "ab"), RolloutGroup(0, "", "a")]
    result = step(per_group(), groups, succeeded="a", failed="z")
    assert (result.start, result.group.index, list(result.states)) == (["b"], 1, ["a", "b"])


def test_unknown_mandatory_groups_are_named():
    wanted = [{"groupName": "canary"}, {"groupName": "canry"}, {"groupIndex": 9}]
    assert unknown_groups(per_group(mandatoryDecisionGroups=wanted), GROUPS) == ["canry", "9"]


def test_only_the_settings_of_the_chosen_type_count():
    strategy = {"type": "ProgressivePerGroup", "progressive": {"maxFailures": -1}}
    assert read_policy(msgspec.convert(strategy, RolloutStrategy)) == RolloutPolicy(StrategyType.BY_GROUP)


def test_percentages_round_up_exactly():
    assert [CountOrPercent(7, True).of(total, 0) for total in (0, 1, 100, 101)] == [0, 1, 7, 8]


@pytest.mark.parametrize(
    "limits",
    [{"maxFailures": -1}, {"maxConcurrency": -2}, {"minSuccessTime": "soon"}, {"progressDeadline": "5|"}],
)
def test_an_invalid_setting_is_named(limits):
    with pytest.raises(InvalidStrategy, match=next(iter(limits))):
        progressive(**limits)
