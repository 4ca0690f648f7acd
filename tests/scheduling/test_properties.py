"""Properties of the scheduler that hold for any fleet and any placement."""

import random
from collections import Counter

from muster.api.cluster import SET_LABEL, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.meta import ObjectMeta
from muster.scheduling import status
from muster.scheduling.filters import ClusterFilter
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.groups import ClusterGroup, PlacementChoice
from muster.scheduling.pages import PAGE_SIZE, paginate, write_order
from muster.scheduling.rules import compile_rules
from tests.scheduling.generators import TRIALS, random_fleet, random_spec, seeded
from tests.scheduling.models import NOW, cluster, facts_of, fleet_of, run, scheduled
from tests.scheduling.specs import cel, grouped, labelled


@seeded
def test_the_same_input_in_random_order_gives_the_same_result_and_is_stable(seed):
    rng = random.Random(seed)
    for _ in range(TRIALS):
        (clusters, scores), spec = random_fleet(rng), random_spec(rng)
        usage = {member.name: rng.randint(0, 3) for member in clusters}
        facts = facts_of(fleet_of(clusters, scores), usage=usage, **spec)
        rng.shuffle(clusters)
        shuffled = facts_of(fleet_of(clusters, scores[::-1]), usage=usage, **spec)
        choice = run(facts).choice
        assert run(shuffled).choice == choice
        assert status.scheduled_conditions(shuffled, run(shuffled)) == status.scheduled_conditions(
            facts, run(facts)
        )
        assert scheduled(fleet_of(clusters, scores), usage=usage, previous=choice, **spec).choice == choice


@seeded
def test_filtering_a_fleet_at_once_agrees_with_filtering_each_cluster(seed):
    rng = random.Random(seed)
    kinds = (
        labelled(tier="x"),
        labelled(zone="y", rack="z"),
        labelled(),
        cel("managedCluster.metadata.labels.tier == 'y'"),
    )
    for _ in range(TRIALS):
        predicates = [predicate for (predicate,) in rng.sample(kinds, rng.randint(0, 3))]
        facts = facts_of(fleet_of(*random_fleet(rng)), **random_spec(rng) | {"predicates": predicates})
        cluster_filter, chosen = ClusterFilter(compile_rules(facts.placement.spec)), {"c0", "c3"}
        singly = {
            member.name: cluster_filter.check(member, member.name in chosen, NOW) for member in facts.members
        }
        assert cluster_filter.check_all(facts.members, chosen, NOW) == singly


def test_members_follow_the_clusters_and_the_scope():
    clusters = cache_of([cluster("a"), cluster("b", **{SET_LABEL: "other"})])
    sets = cache_of(ManagedClusterSet(metadata=ObjectMeta(name=name)) for name in ("main", "other"))
    bindings = cache_of(
        ManagedClusterSetBinding(metadata=ObjectMeta(name=cluster_set.name, namespace="ns"))
        for cluster_set in sets
    )
    fleet = FleetView(clusters, sets, bindings, cache_of([]))

    def members(name):
        return {member.name for member in facts_of(fleet, clusterSets=[name]).members}

    assert (members("main"), members("other")) == ({"a"}, {"b"})
    clusters.store("a", cluster("a", **{SET_LABEL: "other"}))
    assert members("other") == {"a", "b"}
    clusters.store("b", None)
    assert (members("other"), members("main")) == ({"a"}, set())


@seeded
def test_strict_spread_keeps_its_bound_and_stops_only_when_it_must(seed):
    rng = random.Random(seed)
    for _ in range(TRIALS):
        spec = random_spec(rng)
        result = scheduled(fleet_of(*random_fleet(rng)), **spec)
        strict = [
            constraint
            for constraint in spec["spreadPolicy"]["spreadConstraints"]
            if constraint["whenUnsatisfiable"] == "DoNotSchedule"
        ]
        picked = [member for member in result.passed if member.name in result.choice.scores]
        assert keeps_bounds(picked, result.passed, strict)
        if len(picked) != spec["numberOfClusters"]:
            others = [member for member in result.passed if member not in picked]
            assert not any(keeps_bounds([*picked, other], result.passed, strict) for other in others)


def keeps_bounds(picked, passed, constraints):
    for constraint in constraints:
        key = constraint["topologyKey"]
        counts = Counter(member.labels.get(key) for member in picked)
        sizes = [counts[member.labels[key]] for member in passed if key in member.labels] or [0]
        if counts[None] or max(sizes) - min(sizes) > constraint["maxSkew"]:
            return False
    return True


@seeded
def test_joins_move_no_cluster_to_another_group(seed):
    rng = random.Random(seed)
    for size in (1, 3, "20%", "100%"):
        names, choice = [], PlacementChoice()
        for name in rng.sample(range(100), 40):
            names.append(f"c{name}")
            after = scheduled(map(cluster, names), decisionStrategy=grouped(size), previous=choice).choice
            assert sorted(member for group in after.groups for member in group.clusters) == sorted(names)
            assert all(
                set(old.clusters) <= set(after.groups[index].clusters)
                for index, old in enumerate(choice.groups)
            )
            choice = after


def random_choice(rng):
    names = rng.sample([f"c{index:03}" for index in range(400)], rng.choice([0, 30, 250, 399, 400]))
    size = rng.choice([20, 130, 400])
    groups = [
        ClusterGroup("", tuple(sorted(names[index : index + size])))
        for index in range(0, len(names) or 1, size)
    ]
    return PlacementChoice(
        tuple(groups), {name: rng.randint(0, 3) for name in names}, sort_by_score=rng.random() < 0.5
    )


@seeded
def test_no_gap_between_pages_even_if_writing_stops_halfway_and_the_choice_changes(seed):
    rng, stored = random.Random(seed), {}
    for _ in range(TRIALS):
        choice = random_choice(rng)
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
