"""The reasons that `muster why` gives for choosing or excluding a cluster."""

from muster.api.cluster import SET_LABEL
from muster.api.times import timestamp
from muster.scheduling.explain import PrioritizerScore, explain
from tests.scheduling.models import NOW, cluster, facts_of, fleet_of, score
from tests.scheduling.specs import add_on, built_in, cel, exact, grouped, labelled, over, spread, taint


def reasons(fleet, **spec):
    return {explained.cluster: explained.reasons for explained in explain(facts_of(fleet, **spec)).clusters}


def test_each_exclusion_names_its_rule():
    no_edge = {"claimSelector": {"matchExpressions": [{"key": "edge", "operator": "DoesNotExist"}]}}
    [by_cel] = cel('managedCluster.metadata.labels.gpu == "yes"')
    predicates = [
        *labelled(env="prod"),
        {"requiredClusterSelector": no_edge | by_cel["requiredClusterSelector"]},
    ]
    fleet = [
        cluster("a", env="prod"),
        cluster("b", env="test", claims={"edge": "yes"}),
        cluster("c", gpu="no"),
        cluster("d"),
        cluster("e", env="prod", taints=[taint()]),
        cluster("f", **{SET_LABEL: "other"}),
    ]
    no_env = "predicates[0]: label env is absent, but must be 'prod'"
    expression = 'predicates[1]: `managedCluster.metadata.labels.gpu == "yes"`'
    assert reasons(fleet, predicates=predicates, previous="g", decisionStrategy=grouped(first={})) == {
        "a": ["in decision group 0 (first)"],
        "b": [
            "predicates[0]: label env is 'test', but must be 'prod'",
            "predicates[1]: claim edge is 'yes', but must not exist",
        ],
        "c": [no_env, f"{expression} is false"],
        "d": [no_env, f'{expression} failed: no such key: "gpu"'],
        "e": ["its taint gpu:NoSelect is not tolerated"],
        "f": ["not in a cluster set that the placement may use (main)"],
        "g": ["the cluster is gone, or is being deleted"],
    }


def test_scores_are_broken_down_in_rank_order():
    fleet = fleet_of(map(cluster, "abc"), [score("b", 60), score("c", 99, until=NOW - 1)])
    policy = exact(built_in("Steady"), add_on(2))
    explanation = explain(facts_of(fleet, numberOfClusters=1, prioritizerPolicy=policy, previous="a"))
    b, a, c = explanation.clusters
    assert (b.cluster, b.rank, b.total, b.chosen, b.decided) == ("b", 1, 120, True, False)
    assert b.scores == [PrioritizerScore("Steady", 1, 0), PrioritizerScore("AddOn/load/free", 2, 60)]
    assert (a.total, a.chosen, a.decided, a.reasons) == (
        100,
        False,
        True,
        ["outranked: numberOfClusters is 1"],
    )
    assert "its score load has expired" in c.reasons
    assert "stored decisions differ" in explanation.summary[-1]


def test_spread_soft_taints_and_timers():
    fleet = [
        cluster("a", zone="1", taints=[taint(key="slow", timeAdded=timestamp(NOW))]),
        cluster("b", zone="1"),
        cluster("c", zone="1"),
        cluster("d", zone="2", taints=[taint("PreferNoSelect")]),
        cluster("e"),
    ]
    tolerations = [{"key": "slow", "tolerationSeconds": 60}]
    found = reasons(fleet, spreadPolicy=spread(over("zone", strict=True)), tolerations=tolerations)
    assert found["a"][1].startswith(f"evaluated again at {timestamp(NOW + 60)}")
    assert found["c"] == ["spreadPolicy: one more with zone=1 would exceed maxSkew 1"]
    assert found["d"][1] == "ranked after untainted clusters for its taint gpu:PreferNoSelect"
    assert found["e"] == ["spreadPolicy: it has no label zone"]


def test_a_misconfigured_placement_shows_its_error_and_what_it_keeps():
    explanation = explain(facts_of(map(cluster, "ab"), numberOfClusters=-1, previous="b"))
    assert explanation.summary == ["Misconfigured: numberOfClusters is -1; it cannot be negative"]
    assert [(explained.cluster, explained.chosen) for explained in explanation.clusters] == [
        ("a", False),
        ("b", True),
    ]
