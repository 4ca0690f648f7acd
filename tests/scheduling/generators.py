"""Random clusters and placement specs, for property tests."""

import pytest

from muster.api.times import timestamp
from tests.scheduling.models import NOW, cluster, score
from tests.scheduling.specs import add_on, built_in, cel, exact, grouped, labelled, over, spread, taint

seeded = pytest.mark.parametrize("seed", range(5))
TRIALS = 60


def random_cluster(rng, name):
    labels = {key: rng.choice("xyz") for key in ("zone", "rack", "tier", "noise") if rng.random() < 0.9}
    effect = rng.choice(["NoSelect", "NoSelectIfNew", "PreferNoSelect"])
    taints = [taint(effect, timeAdded=timestamp(NOW - rng.choice([10, 100])))] if rng.random() < 0.25 else []
    cpu = {"cpu": rng.randint(1, 4)}
    return cluster(name, taints=taints, status={"allocatable": cpu, "capacity": cpu}, **labels)


def random_fleet(rng):
    clusters = [random_cluster(rng, f"c{index}") for index in range(rng.randint(1, 30))]
    return clusters, [
        score(member.name, rng.randint(-2, 2), rng.choice([None, NOW - 5, NOW + 5])) for member in clusters
    ]


def random_spec(rng):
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
