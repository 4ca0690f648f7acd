"""Replica sets that follow the real scheduler, and the manual's examples."""

import asyncio
import random
from pathlib import Path

import pytest

from muster.api.cluster import CLUSTERS
from muster.api.placement import PLACEMENTS
from muster.api.replicaset import REPLICA_SETS, VERIFIED
from muster.formats import yaml
from tests.hub.replicasets.fleet import progressive, template, version_of
from tests.support.waiting import eventually, gone

EXAMPLES = Path(__file__).parents[3] / "examples" / "rollouts"
PRODUCTION = {"env": "production"}


async def apply(fleet, resource, file):
    body = yaml.load((EXAMPLES / file).read_bytes(), file)
    body["metadata"]["namespace"] = fleet.namespace
    return await fleet.client.create(resource, body, fieldValidation="Strict")


async def production(fleet):
    await fleet.bind()
    await apply(fleet, PLACEMENTS, "placement.yaml")
    fleet.start("placement")


async def test_the_examples(fleet, hub):
    a, b, c = await fleet.join(3, PRODUCTION)
    (canary,) = await fleet.join(1, PRODUCTION | {"canary": "true"})
    await fleet.join(1)
    await production(fleet)
    everyone = dict.fromkeys([a, b, c, canary], "1")
    await fleet.wait_for_versions(await apply(fleet, REPLICA_SETS, "all.yaml"), everyone)

    staged_set = await apply(fleet, REPLICA_SETS, "progressive.yaml")
    await fleet.report((await fleet.wait_for_versions(staged_set, {canary: "1"}))[canary])
    await fleet.wait_for_condition(staged_set, "1 of 4 clusters succeeded; 1 soaking; 3 waiting")

    waves, reached = await apply(fleet, REPLICA_SETS, "per-group.yaml"), {}
    for wave in [canary], [a, b], [c]:
        reached |= dict.fromkeys(wave, "1")
        works = await fleet.wait_for_versions(waves, reached)
        for cluster in wave:
            await fleet.report(works[cluster])
    await fleet.wait_for_condition(waves, "True Complete")
    await hub.delete(REPLICA_SETS, waves)
    await gone(hub, REPLICA_SETS, waves.name, fleet.namespace)
    assert await fleet.works(waves) == {}
    assert {file.name for file in EXAMPLES.iterdir()} == {
        "placement.yaml",
        "all.yaml",
        "progressive.yaml",
        "per-group.yaml",
    }


async def test_mistyped_placements_delete_nothing_and_a_relabelled_cluster_loses_its_work(fleet, hub):
    a, b = await fleet.join(2, PRODUCTION)
    await production(fleet)
    app = await fleet.create("production")
    works = await fleet.wait_for_versions(app, {a: "1", b: "1"})
    bad_cel = [{"requiredClusterSelector": {"celSelector": {"celExpressions": ["managedCluster.("]}}}]
    predicates = (await hub.get(PLACEMENTS, "production", fleet.namespace)).spec.predicates

    async def edit(**spec):
        await hub.patch(PLACEMENTS, "production", fleet.namespace, {"spec": spec})

    await edit(predicates=bad_cel)
    await fleet.wait_for_condition(app, "False PlacementMisconfigured", VERIFIED)
    await edit(predicates=predicates, clusterSets=["prdo"])
    await fleet.wait_for_condition(app, "prdo", VERIFIED)
    await edit(clusterSets=None)
    await fleet.wait_for_condition(app, "True AsExpected: 2 selected", VERIFIED)

    # A new Placement has no good decisions to keep, so the scheduler reports an empty selection.
    await hub.create(PLACEMENTS, PLACEMENTS.body("fresh", fleet.namespace, spec={"clusterSets": ["prdo"]}))
    await fleet.edit(app, placementRefs=[{"name": "fresh"}])
    await fleet.wait_for_condition(app, "Placement fresh is misconfigured", VERIFIED)
    await fleet.edit(app, placementRefs=[{"name": "production"}])
    await fleet.wait_for_condition(app, "True AsExpected: 2 selected", VERIFIED)
    assert await fleet.works(app) == works

    await hub.patch(CLUSTERS, b, "", {"metadata": {"labels": {"env": "test"}}})
    assert (await fleet.wait_for_versions(app, {a: "1"}))[a] == works[a]


@pytest.mark.slow
async def test_a_hub_that_keeps_restarting_respects_max_concurrency_and_finishes(fleet):
    clusters = await fleet.join(9, PRODUCTION)
    await production(fleet)
    app = await fleet.create("production")
    before = await fleet.wait_for_versions(app, dict.fromkeys(clusters, "1"))
    staged = progressive("production", maxConcurrency=3)
    await fleet.edit(app, placementRefs=[staged], manifestWorkTemplate=template("2"))
    rng, done = random.Random(7), set()

    async def in_progress():
        works = await fleet.works(app)
        return [work for name, work in works.items() if version_of(work) == "2" and name not in done]

    while len(done) < len(clusters):
        busy = await eventually(in_progress)
        assert len(busy) <= 3
        work = rng.choice(busy)
        done.add(work.metadata.namespace)
        await fleet.report(work)
        await asyncio.sleep(rng.uniform(0, 0.02))  # Only varies the point at which the hub is killed.
        await fleet.stop()
        fleet.start("placement")
    await fleet.wait_for_condition(app, "True Complete")
    after = await fleet.works(app)
    assert {(work.metadata.uid, work.metadata.generation) for work in after.values()} == {
        (work.metadata.uid, 2) for work in before.values()
    }
