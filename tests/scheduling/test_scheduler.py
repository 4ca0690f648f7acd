"""Tables of what the scheduler decides."""

import pytest

from muster.api.cluster import SET_LABEL
from muster.api.placement import placement_label
from muster.api.times import timestamp
from muster.scheduling import status
from muster.scheduling.candidates import NEVER
from muster.scheduling.pages import paginate
from muster.scheduling.rules import Misconfigured
from tests.scheduling.models import NOW, chosen, cluster, facts_of, fleet_of, run, scheduled, score
from tests.scheduling.specs import add_on, built_in, cel, exact, grouped, labelled, over, spread, taint

ABC = [cluster("a"), cluster("b"), cluster("c")]


@pytest.mark.parametrize(
    ("bound", "named", "wanted"),
    [
        (["main"], [], "a"),
        (["main", "gold"], [], "ab"),
        (["main", "gold"], ["gold", "all"], "b"),
        (["all", "main"], [], "abc"),
        (["none"], [], ""),
        (["absent"], [], ""),
        (["main", "broken"], ["main"], "a"),
    ],
)
def test_cluster_sets(bound, named, wanted):
    selectors = {"gold": {"matchLabels": {"tier": "gold"}}, "all": {}, "none": None}
    selectors["broken"] = {"matchLabels": {"-": ""}}
    sets = {"main": {}} | {
        k: {"selectorType": "LabelSelector", "labelSelector": v} for k, v in selectors.items()
    }
    clusters = [
        cluster("a"),
        cluster("b", tier="gold", **{SET_LABEL: "other"}),
        cluster("c", **{SET_LABEL: "gold"}),
        cluster("d", metadata={"deletionTimestamp": timestamp()}),
    ]
    assert chosen(fleet_of(clusters, sets=sets, bound=bound), clusterSets=named) == wanted


ON_AWS = {"claimSelector": {"matchExpressions": [{"key": "cloud", "operator": "In", "values": ["Amazon"]}]}}


@pytest.mark.parametrize(
    ("predicates", "wanted"),
    [
        ([], "abc"),
        ([{}], "abc"),
        (labelled(env="prod"), "ab"),
        ([{"requiredClusterSelector": ON_AWS}], "ac"),
        ([{"requiredClusterSelector": ON_AWS | {"labelSelector": {"matchLabels": {"env": "prod"}}}}], "a"),
        ([{"requiredClusterSelector": ON_AWS}, *labelled(env="prod")], "abc"),
        (
            cel('managedCluster.status.clusterClaims.exists(c, c.name == "cloud" && c.value == "Amazon")'),
            "ac",
        ),
        (cel('semver(managedCluster.metadata.labels["version"]).isGreaterThan(semver("1.31.0"))'), "b"),
        (cel('managedCluster.scores("load").filter(s, s.name == "free").all(e, e.value > 80)'), "a"),
        (cel("managedCluster.metadata.annotations.info.parseJSON().gpus > 1"), "c"),
        (
            cel("!managedCluster.spec.hubAcceptsClient", "managedCluster.spec.leaseDurationSeconds == 60"),
            "abc",
        ),
        (cel("true", 'managedCluster.metadata.name == "b"'), "b"),
        (cel("managedCluster.metadata.name"), ""),
        ([*cel("managedCluster.missing"), *labelled(env="prod")], "ab"),
    ],
)
def test_predicates(predicates, wanted):
    clusters = [
        cluster("a", env="prod", version="1.30.2", claims={"cloud": "Amazon"}),
        cluster("b", env="prod", version="1.32.0"),
        cluster("c", claims={"cloud": "Amazon"}, metadata={"annotations": {"info": '{"gpus": 2}'}}),
    ]
    fleet = fleet_of(clusters, [score("a", 90), score("b", 90, until=NOW - 1)])
    assert chosen(fleet, predicates=predicates) == wanted


def for_seconds(seconds):
    return {"key": "gpu", "operator": "Exists", "tolerationSeconds": seconds}


OLD = taint(timeAdded=timestamp(NOW - 100))


@pytest.mark.parametrize(
    ("taints", "tolerations", "previous", "wanted", "until"),
    [
        ([taint()], [], "a", "", NEVER),
        ([taint("NoSelectIfNew")], [], "", "", NEVER),
        ([taint("NoSelectIfNew")], [], "a", "a", NEVER),
        ([taint("PreferNoSelect")], [], "", "a", NEVER),
        ([taint()], [{"operator": "Exists"}], "", "a", NEVER),
        ([taint(value="x")], [{"key": "gpu", "value": "x"}], "", "a", NEVER),
        ([taint(value="x")], [{"key": "gpu", "value": "y"}], "", "", NEVER),
        ([taint()], [{"key": "gpu", "operator": "exists"}], "", "", NEVER),
        ([taint()], [{"key": "gpu", "effect": "NoSelectIfNew"}], "", "", NEVER),
        ([taint(), taint(key="other")], [{"key": "gpu"}], "", "", NEVER),
        ([OLD], [for_seconds(101)], "", "a", NOW + 1),
        ([OLD], [for_seconds(100)], "a", "", NEVER),
        ([OLD], [for_seconds(-1)], "a", "", NEVER),
        ([OLD], [for_seconds(5), for_seconds(300), for_seconds(200)], "", "a", NOW + 200),
        ([OLD], [for_seconds(200), {"key": "gpu"}], "", "a", NEVER),
        ([taint()], [for_seconds(30)], "", "a", NOW + 30),
    ],
)
def test_taints(taints, tolerations, previous, wanted, until):
    result = scheduled([cluster("a", taints=taints)], tolerations=tolerations, previous=previous)
    assert ("".join(result.choice.scores), result.valid_until) == (wanted, until)


def test_prefer_no_select_ranks_last_and_leaves_the_score():
    fleet = fleet_of([cluster("a", taints=[taint("PreferNoSelect")]), cluster("b")], [score("a", 100)])
    policy = exact(add_on())
    assert chosen(fleet, numberOfClusters=1, prioritizerPolicy=policy) == "b"
    assert chosen(fleet, numberOfClusters=1, prioritizerPolicy=policy, tolerations=[{"key": "gpu"}]) == "a"
    assert scheduled(fleet, prioritizerPolicy=policy).choice.scores == {"a": 100, "b": 0}


@pytest.mark.parametrize(
    ("policy", "usage", "wanted"),
    [
        ({}, {}, [100, 200, 100]),
        ({}, {"a": 2, "b": 1}, [-100, 100, 100]),
        (exact(built_in("Balance")), {"a": 1, "b": 2, "elsewhere": 3}, [32, -32, 100]),
        (exact(), {}, [0, 0, 0]),
        (exact(built_in("Spread")), {}, [0, 0, 0]),
        ({"configurations": [built_in("Balance", 0), built_in("Nonsense", 0)]}, {}, [0, 100, 0]),
        (exact(built_in("Steady", 5), built_in("Steady", -3)), {}, [0, -300, 0]),
        (exact(add_on(), add_on(2)), {}, [-120, 21, 0]),
    ],
)
def test_totals(policy, usage, wanted):
    fleet = fleet_of(ABC, [score("a", -40), score("b", 7, until=NOW), score("c", 99, until=NOW - 1)])
    totals = scheduled(fleet, prioritizerPolicy=policy, previous="b", usage=usage).totals
    assert [totals[name] for name in "abc"] == wanted


@pytest.mark.parametrize(
    ("prioritizer", "resource", "amounts", "wanted"),
    [
        ("ResourceAllocatableCPU", "cpu", [10, "9", "2000m"], [100, 75, -100]),
        ("ResourceAllocatableCPU", "cpu", [0, 1, 3], [-100, -33, 100]),
        ("ResourceAllocatableCPU", "cpu", [0, 6, 10], [-100, 19, 100]),  # Doubles, not exact arithmetic.
        ("ResourceAllocatableCPU", "cpu", ["1e999", 1, 2], [0, -100, 100]),
        ("ResourceAllocatableMemory", "memory", ["1Gi", "1024Mi", None], [100, 100, 0]),
    ],
)
def test_resource_scores(prioritizer, resource, amounts, wanted):
    clusters = [
        cluster(name, status={"allocatable": {resource: amount}, "capacity": {resource: amount}})
        if amount is not None
        else cluster(name, status={"allocatable": {resource: "1Ti"}})
        for name, amount in zip("abc", amounts, strict=True)
    ]
    totals = scheduled(clusters, prioritizerPolicy=exact(built_in(prioritizer))).totals
    assert [totals[name] for name in "abc"] == wanted


@pytest.mark.parametrize(
    ("count", "constraints", "wanted"),
    [
        (3, [], "abc"),
        (0, [over("zone")], ""),
        (3, [over("zone")], "aeg"),
        (3, [over("zone", 2)], "abe"),
        (6, [over("zone")], "abcefg"),
        (7, [over("zone")], "abcdefg"),
        (8, [over("zone")], "abcdefgh"),
        (8, [over("zone", strict=True)], "abefg"),
        (None, [over("zone", 2, strict=True)], "abcefg"),
        (2, [over("cloud", type="Claim")], "ad"),
        (2, [over("zone"), over("cloud", type="Claim")], "af"),
        (2, [over("absent", strict=True)], ""),
    ],
)
def test_spread(count, constraints, wanted):
    zones = dict(zip("abcdefg", "1111223", strict=True))
    clusters = [
        cluster(name, zone=zone, claims={"cloud": "y" if name in "df" else "x"})
        for name, zone in zones.items()
    ]
    assert (
        chosen([*clusters, cluster("h")], numberOfClusters=count, spreadPolicy=spread(*constraints)) == wanted
    )


def test_an_earlier_spread_constraint_outranks_a_later_one():
    clusters = [
        cluster("a", zone="1", rack="1"),
        cluster("b", zone="1", rack="2"),
        cluster("c", zone="2", rack="1"),
    ]
    assert chosen(clusters, numberOfClusters=2, spreadPolicy=spread(over("zone"), over("rack"))) == "ac"
    assert chosen(clusters, numberOfClusters=2, spreadPolicy=spread(over("rack"), over("zone"))) == "ab"


def layout(result):
    return [(group.name, "".join(group.clusters)) for group in result.choice.groups]


@pytest.mark.parametrize(
    ("strategy", "wanted"),
    [
        (grouped(), [("", "abcde")]),
        (grouped(2), [("", "ab"), ("", "cd"), ("", "e")]),
        (grouped("50%"), [("", "abc"), ("", "de")]),
        (grouped(0), [("", "abcde")]),
        (grouped(9, none={"x": "y"}, first={"tier": "canary"}), [("first", "bd"), ("", "ace")]),
        (grouped(2, first={"tier": "canary"}, rest={}), [("first", "bd"), ("rest", "ac"), ("rest", "e")]),
    ],
)
def test_groups(strategy, wanted):
    clusters = [cluster(name, tier="canary" if name in "bd" else "main") for name in "edcba"]
    assert layout(scheduled(clusters, decisionStrategy=strategy)) == wanted


def test_clusters_keep_their_groups_until_the_size_is_edited():
    first = scheduled(map(cluster, "cdefg"), decisionStrategy=grouped(2)).choice
    second = scheduled(map(cluster, "abcefg"), decisionStrategy=grouped(2), previous=first)
    assert layout(second) == [("", "ac"), ("", "ef"), ("", "bg")]
    third = scheduled(map(cluster, "abcefg"), decisionStrategy=grouped(3), previous=second.choice)
    assert layout(third) == [("", "abc"), ("", "efg")]


def test_pages_hold_a_hundred_and_never_mix_groups():
    clusters = [cluster(f"c{index:03}", tier="canary" if index >= 300 else "main") for index in range(310)]
    pages = paginate(
        "p", scheduled(clusters, decisionStrategy=grouped(150, canary={"tier": "canary"})).choice
    )
    assert [(page.name[-1], page.group_index, page.group_name, len(page.entries)) for page in pages] == [
        ("1", 0, "canary", 10),
        ("2", 1, "", 100),
        ("3", 1, "", 50),
        ("4", 2, "", 100),
        ("5", 2, "", 50),
    ]


def test_sort_by_score_orders_within_groups_only():
    fleet = fleet_of(map(cluster, "abcde"), [score("b", 5), score("c", 5), score("e", 9)])
    result = scheduled(fleet, sortBy="Score", prioritizerPolicy=exact(add_on()), decisionStrategy=grouped(3))
    assert [page.entries for page in paginate("p", result.choice)] == [
        (("b", 5), ("c", 5), ("a", 0)),
        (("e", 9), ("d", 0)),
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"numberOfClusters": -1}, ":numberOfClusters is -1"),
        ({"predicates": labelled(env="a b")}, "Predicate:predicates[0]: env: 'a b'"),
        ({"predicates": cel("true", "nonsense")}, "Predicate:predicates[0].celExpressions[1]: undeclared"),
        ({"predicates": cel(*["true"] * 201)}, "Predicate:the placement's CEL is past the limit of 200"),
        ({"tolerations": [{"value": "x"}]}, "TaintToleration:tolerations[0]: an empty key"),
        (
            {"tolerations": [{"operator": "Exists", "value": "x"}]},
            "TaintToleration:tolerations[0]: the operator",
        ),
        ({"prioritizerPolicy": {"mode": "exact"}}, ":'exact' is not a prioritizer mode"),
        ({"prioritizerPolicy": exact(built_in(""))}, ":'' is not a built-in"),
        (
            {"prioritizerPolicy": exact({"scoreCoordinate": {"type": "AddOn"}})},
            ":a scoreCoordinate of type AddOn",
        ),
        ({"decisionStrategy": grouped("5")}, ":clustersPerDecisionGroup"),
        ({"decisionStrategy": grouped(canary={"a b": "c"})}, ":decisionGroups[0]: 'a b'"),
    ],
)
def test_spec_errors_are_reported_even_with_no_clusters(spec, cause):
    with pytest.raises(Misconfigured) as caught:
        scheduled([], **spec)
    assert str(caught.value).startswith(cause)


@pytest.mark.parametrize(
    ("bound", "spec", "otherwise"),
    [
        (["main"], {"clusterSets": ["mian"]}, ""),
        ([], {}, ""),
        (["main"], {"predicates": cel("managedCluster.metdata.name != ''")}, ""),
        (["main"], {"predicates": cel("managedCluster.metadata.name == 'b' && managedCluster.sepc.x")}, ""),
        (["main"], {"tolerations": [{"key": "gpu", "operator": "exists"}]}, "b"),
    ],
)
def test_likely_typos_are_refused_only_in_an_edit_that_would_evict(bound, spec, otherwise):
    fleet = fleet_of([cluster("a", taints=[taint()]), cluster("b")], bound=bound)
    with pytest.raises(Misconfigured):
        scheduled(fleet, previous="ab", accepted=False, **spec)
    assert chosen(fleet, previous="ab", accepted=True, **spec) == otherwise
    assert chosen(fleet, previous="", accepted=False, **spec) == otherwise


def test_deliberate_edits_do_evict():
    fleet = [cluster("a", gpu="yes"), cluster("b")]
    edit = {"previous": "ab", "accepted": False}
    assert chosen(fleet, predicates=cel('managedCluster.metadata.labels.gpu == "yes"'), **edit) == "a"
    assert chosen(fleet, predicates=labelled(gpu="yes"), clusterSets=["main", "future"], **edit) == "a"
    assert chosen(fleet, numberOfClusters=0, **edit) == ""


NONE = "NoManagedClusterMatched: No ManagedCluster matches any of the cluster predicate"


@pytest.mark.parametrize(
    ("fleet", "spec", "wanted"),
    [
        (
            fleet_of(ABC, bound=["absent"]),
            {},
            "NoManagedClusterSetBindings: No valid ManagedClusterSetBindings found in placement namespace",
        ),
        (
            ABC,
            {"clusterSets": ["x", "y"]},
            "NoIntersection: None of ManagedClusterSets [x,y] is bound to placement namespace",
        ),
        ([], {}, "AllManagedClusterSetsEmpty: All ManagedClusterSets [main] have no member ManagedCluster"),
        (ABC, {"predicates": labelled(x="y")}, NONE),
        (ABC, {"numberOfClusters": 0}, NONE),
        (ABC, {"numberOfClusters": 3}, "AllDecisionsScheduled: All cluster decisions scheduled"),
        (ABC, {"numberOfClusters": 5}, "NotAllDecisionsScheduled: 2 cluster decisions unscheduled"),
        (
            [cluster("a", taints=[taint()])],
            {},
            f"{NONE}; the taint gpu:NoSelect is not tolerated on 1 cluster",
        ),
        (ABC, {"spreadPolicy": spread(over("x", strict=True))}, f"{NONE}; spreadPolicy keeps out 3 clusters"),
        (
            ABC,
            {"predicates": cel("managedCluster.x")},
            f'{NONE}; CEL failed on 3 clusters (a, predicates[0]: no such key: "x")',
        ),
    ],
)
def test_satisfied_condition(fleet, spec, wanted):
    facts = facts_of(fleet, **spec)
    configured, satisfied = status.scheduled_conditions(facts, run(facts))
    assert f"{satisfied.reason}: {satisfied.message}" == wanted
    assert (satisfied.status == "True") == (satisfied.reason == "AllDecisionsScheduled")
    assert (configured.status, configured.observed_generation, satisfied.observed_generation) == (
        "False",
        2,
        2,
    )


def test_placement_label():
    assert placement_label("n" * 63) == "n" * 63
    labels = {placement_label(name) for name in ("n" * 64, "n" * 65, "n" * 45 + "." + "n" * 30)}
    assert len(labels) == 3
    assert all(len(label) <= 63 for label in labels)
