"""What holds for any fleet and any placement."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from muster.api.cluster import SET_LABEL, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.meta import ObjectMeta
from muster.api.times import timestamp
from muster.hub.placement.tracking import Tracker
from muster.scheduling import status
from muster.scheduling.candidates import difference, relabelled
from muster.scheduling.fleet import Fleet, cache_of
from muster.scheduling.groups import Choice, Group
from muster.scheduling.outcome import conclude
from muster.scheduling.pages import PAGE_SIZE, paginate, write_order
from tests.hub.placement.models import NOW, cluster, facts_of, fleet_of, run, scheduled, score
from tests.hub.placement.specs import add_on, built_in, cel, exact, grouped, labelled, over, spread, taint

seeded = pytest.mark.parametrize("seed", range(5))
TRIALS = 60


def any_cluster(rng, name):
    labels = {key: rng.choice("xyz") for key in ("zone", "rack", "tier", "noise") if rng.random() < 0.9}
    effect = rng.choice(["NoSelect", "NoSelectIfNew", "PreferNoSelect"])
    taints = [taint(effect, timeAdded=timestamp(NOW - rng.choice([10, 100])))] if rng.random() < 0.25 else []
    cpu = {"cpu": rng.randint(1, 4)}
    return cluster(name, taints=taints, status={"allocatable": cpu, "capacity": cpu}, **labels)


def any_fleet(rng):
    clusters = [any_cluster(rng, f"c{index}") for index in range(rng.randint(1, 30))]
    return clusters, [
        score(x.name, rng.randint(-2, 2), rng.choice([None, NOW - 5, NOW + 5])) for x in clusters
    ]


def any_spec(rng):
    prioritizers = [add_on(3), built_in("ResourceAllocatableCPU"), built_in("Balance"), built_in("Steady")]
    keys = rng.sample(["zone", "rack"], rng.randint(0, 2))
    return {
        "numberOfClusters": rng.choice([None, 1, 3, 10]),
        "predicates": rng.choice([[], labelled(tier="x"), cel('managedCluster.metadata.labels.tier != "y"')]),
        "tolerations": rng.choice([[], [{"key": "gpu", "tolerationSeconds": 50}]]),
        "prioritizerPolicy": exact(*rng.sample(prioritizers, rng.randint(0, 4))),
        "spreadPolicy": spread(*(over(key, rng.randint(1, 3), rng.random() < 0.5) for key in keys)),
        "decisionStrategy": rng.choice([{}, grouped(2), grouped("30%", first={"tier": "x"})]),
        "sortBy": rng.choice(["ClusterName", "Score"]),
    }


@seeded
def test_the_same_input_in_any_order_gives_the_same_result_and_then_rests(seed):
    rng = random.Random(seed)
    for _ in range(TRIALS):
        (clusters, scores), spec = any_fleet(rng), any_spec(rng)
        usage = {each.name: rng.randint(0, 3) for each in clusters}
        facts = facts_of(fleet_of(clusters, scores), usage=usage, **spec)
        rng.shuffle(clusters)
        shuffled = facts_of(fleet_of(clusters, scores[::-1]), usage=usage, **spec)
        choice = run(facts).choice
        assert run(shuffled).choice == choice
        assert status.scheduled(shuffled, run(shuffled)) == status.scheduled(facts, run(facts))
        assert scheduled(fleet_of(clusters, scores), usage=usage, previous=choice, **spec).choice == choice


@seeded
def test_judging_a_fleet_at_once_agrees_with_judging_each_cluster(seed):
    rng = random.Random(seed)
    kinds = (
        labelled(tier="x"),
        labelled(zone="y", rack="z"),
        labelled(),
        cel("managedCluster.metadata.labels.tier == 'y'"),
    )
    for _ in range(TRIALS):
        predicates = [each for (each,) in rng.sample(kinds, rng.randint(0, 3))]
        facts = facts_of(fleet_of(*any_fleet(rng)), **any_spec(rng) | {"predicates": predicates})
        screen, chosen = Tracker(facts.placement).screen, {"c0", "c3"}
        singly = {each.name: screen.judge(each, each.name in chosen, NOW) for each in facts.members}
        assert screen.judge_all(facts.members, chosen, NOW) == singly


def test_members_follow_the_clusters_and_the_scope():
    clusters = cache_of([cluster("a"), cluster("b", **{SET_LABEL: "other"})])
    sets = cache_of(ManagedClusterSet(metadata=ObjectMeta(name=x)) for x in ("main", "other"))
    bindings = cache_of(
        ManagedClusterSetBinding(metadata=ObjectMeta(name=x.name, namespace="ns")) for x in sets
    )
    fleet = Fleet(clusters, sets, bindings, cache_of([]))

    def members(name):
        return {each.name for each in facts_of(fleet, clusterSets=[name]).members}

    assert (members("main"), members("other")) == ({"a"}, {"b"})
    clusters.store("a", cluster("a", **{SET_LABEL: "other"}))
    assert members("other") == {"a", "b"}
    clusters.store("b", None)
    assert (members("other"), members("main")) == ({"a"}, set())


@seeded
def test_strict_spread_keeps_its_bound_and_stops_only_when_it_must(seed):
    rng = random.Random(seed)
    for _ in range(TRIALS):
        spec = any_spec(rng)
        result = scheduled(fleet_of(*any_fleet(rng)), **spec)
        strict = [
            x for x in spec["spreadPolicy"]["spreadConstraints"] if x["whenUnsatisfiable"] == "DoNotSchedule"
        ]
        picked = [each for each in result.passed if each.name in result.choice.scores]
        assert keeps_bounds(picked, result.passed, strict)
        if len(picked) != spec["numberOfClusters"]:
            others = [each for each in result.passed if each not in picked]
            assert not any(keeps_bounds([*picked, each], result.passed, strict) for each in others)


def keeps_bounds(picked, passed, constraints):
    for each in constraints:
        key = each["topologyKey"]
        counts = Counter(x.labels.get(key) for x in picked)
        sizes = [counts[x.labels[key]] for x in passed if key in x.labels] or [0]
        if counts[None] or max(sizes) - min(sizes) > each["maxSkew"]:
            return False
    return True


@seeded
def test_joins_move_no_cluster_to_another_group(seed):
    rng = random.Random(seed)
    for size in (1, 3, "20%", "100%"):
        names, choice = [], Choice()
        for name in rng.sample(range(100), 40):
            names.append(f"c{name}")
            after = scheduled(map(cluster, names), decisionStrategy=grouped(size), previous=choice).choice
            assert sorted(x for group in after.groups for x in group.clusters) == sorted(names)
            assert all(
                set(old.clusters) <= set(after.groups[at].clusters) for at, old in enumerate(choice.groups)
            )
            choice = after


def any_choice(rng):
    names = rng.sample([f"c{index:03}" for index in range(400)], rng.choice([0, 30, 250, 399, 400]))
    size = rng.choice([20, 130, 400])
    groups = [Group("", tuple(sorted(names[at : at + size]))) for at in range(0, len(names) or 1, size)]
    return Choice(tuple(groups), {name: rng.randint(0, 3) for name in names}, by_score=rng.random() < 0.5)


@seeded
def test_no_gap_between_pages_even_if_writing_stops_halfway_and_the_choice_changes(seed):
    rng, stored = random.Random(seed), {}
    for _ in range(TRIALS):
        choice = any_choice(rng)
        pages = paginate("p", choice)
        present = set().union(*stored.values()) & choice.scores.keys()
        writes = [page for batch in write_order("p", stored, pages) for page in rng.sample(batch, len(batch))]
        finishes = rng.random() < 0.5
        for page in writes if finishes else writes[: rng.randrange(len(writes))]:
            stored[page.name] = page.clusters
            assert len(page.entries) <= PAGE_SIZE
            assert present <= set().union(*stored.values())
            present |= page.clusters
        if finishes:
            assert all(stored[page.name] == page.clusters for page in pages)
            stored = {page.name: page.clusters for page in pages}


@seeded
async def test_a_change_that_is_skipped_would_have_changed_nothing(seed):
    rng, skipped = random.Random(seed), 0
    for _ in range(TRIALS * 3):
        (clusters, scores), spec = any_fleet(rng), any_spec(rng)
        before = fleet_of(clusters, scores)
        facts = facts_of(before, **spec)
        tracker = Tracker(facts.placement)
        tracker.outcome = conclude(facts, await tracker.schedule(facts), None)

        for at in rng.sample(range(len(clusters)), min(len(clusters), rng.randint(1, 2))):
            name = clusters[at].name
            tracker.changed[name] = before.candidates[name]
            clusters[at] = rng.choice([any_cluster(rng, name), None, clusters[at]])
            scores[at] = rng.choice([scores[at], score(name, 1, NOW + 2)])
        after = fleet_of(clusters, scores)
        if outcome := await tracker.standing_outcome(after, facts.scope, NOW):
            skipped += 1
            again = facts_of(after, previous=outcome.choice, **spec)
            result = run(again)
            assert (result.choice, status.scheduled(again, result)) == (outcome.choice, outcome.conditions)
            assert outcome.due <= result.until
    assert skipped > 10


@seeded
async def test_a_label_that_wakes_no_placement_would_have_changed_nothing(seed):
    rng, slept = random.Random(seed), Counter()
    racks = {"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {"rack": "x"}}}
    for _ in range(TRIALS * 5):
        (clusters, scores), spec, sets = any_fleet(rng), any_spec(rng), {"main": rng.choice([{}, racks])}
        before = fleet_of(clusters, scores, sets)
        facts = facts_of(before, **spec)
        tracker = Tracker(facts.placement)
        outcome = tracker.outcome = conclude(facts, await tracker.schedule(facts), None)

        target, key = rng.choice(clusters), rng.choice(["zone", "rack", "tier", "noise", SET_LABEL])
        labels = target.metadata.labels | {key: "new"}
        clusters[clusters.index(target)] = replace(target, metadata=replace(target.metadata, labels=labels))
        after = fleet_of(clusters, scores, sets)
        old, new = before.candidates[target.name], after.candidates[target.name]
        if not tracker.follows(difference(old, new), relabelled(old, new)):
            slept[key] += 1
            again = facts_of(after, previous=outcome.choice, **spec)
            result = run(again)
            assert (result.choice, status.scheduled(again, result)) == (outcome.choice, outcome.conditions)
    assert slept["noise"] > 10
