"""Rollouts and removals that are taken back or paused half-way, on a real hub. The test plays the agents."""

import json

from muster.api.release import RELEASES
from muster.api.work import WORKS
from muster.releases.pausing import is_paused
from tests.hub.releases.shipping import refusal
from tests.hub.replicasets.fleet import HEALTHY
from tests.support.objects import config_map
from tests.support.waiting import eventually


async def holds(rig, cluster, *names):
    async def check():
        manifests = [x for work in await rig.hub.list(WORKS, cluster) for x in work.spec.workload.manifests]
        assert [json.loads(bytes(x))["metadata"]["name"] for x in manifests] == list(names)
        return True

    await eventually(check)


async def set_paused(rig, cluster, paused):
    await rig.hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": {"paused": paused}})

    async def check():
        return is_paused((await rig.app.works())[cluster][0]) == paused

    await eventually(check)


async def test_what_serves_on_a_healthy_cluster_stays_until_its_rollback_is_healthy(rig):
    a, b = await rig.join(2)
    await rig.app.apply([config_map("old", "default")], "--no-wait")
    await holds(rig, a, "old")
    await holds(rig, b, "old")
    await rig.report(a, b)
    await rig.app.says("Healthy")
    await rig.app.apply([config_map("new", "default")], "--no-wait")
    await holds(rig, a, "new", "old")
    await holds(rig, b, "new", "old")
    await rig.report(a)
    await holds(rig, a, "new")

    await rig.fail(b)
    await holds(rig, b, "old")
    await holds(rig, a, "old", "new")
    await rig.report(a)
    await holds(rig, a, "old")


async def test_an_old_copy_stays_through_every_revision_until_its_replacement_is_healthy(rig, clock):
    a, b = await rig.join(2)
    await rig.ship([a], where=["--clusters", a])
    for version in "23":
        await rig.apply(version, "--prune", "--max-removal", "100%", where=["--clusters", b])
        await rig.has({a: "1", b: version})
    await rig.app.says("Progressing", "Revision 3")
    clock.advance(60)
    await rig.report(b, reason="ResourcesProgressing", message="no pod is ready")
    await rig.app.says("Progressing", "no pod is ready")
    await rig.app.says("Progressing", "it stays until its replacement is healthy")
    await rig.has({a: "1", b: "3"})
    await rig.report(b)
    await rig.is_left_on({b: "3"})


async def test_a_rollback_by_hand_gives_a_new_cluster_nothing_that_was_meant_for_another(rig):
    dev, prod = await rig.join(2)
    await rig.ship([dev], where=["--clusters", dev])
    await rig.apply("2")
    await rig.has({dev: "2", prod: "2"})
    await rig.report(dev, prod)
    await rig.app.says("Healthy", "Revision 2")
    assert "--to" in await refusal(rig.app.run("rollback", "--no-wait"))


async def test_a_cluster_that_has_the_release_again_does_not_count_as_removed(rig):
    a, b, c = clusters = await rig.join(3)
    await rig.ship(clusters)
    await rig.app.muster("label", a, "fleet-")
    await rig.is_left_on({b: "1", c: "1"})
    await rig.app.muster("label", a, f"fleet={rig.fleet.prefix}")
    await rig.has(dict.fromkeys(clusters, "1"))
    await rig.report(a)
    await rig.app.says("Healthy", "healthy on 3 of 3")
    await rig.app.muster("label", a, b, "fleet-")
    status = await rig.app.says("Healthy", "Removing it from 2 of 3 clusters needs confirmation")
    assert "already removed" not in status.message


async def test_a_pause_does_not_use_up_the_deadline(rig, clock):
    (a,) = await rig.join(1)
    await rig.ship([a])
    await rig.apply("2")
    await rig.has({a: "2"})
    await set_paused(rig, a, True)
    clock.advance(3600)
    await set_paused(rig, a, False)
    await rig.restart()
    await rig.app.says("Progressing")
    clock.advance(300)
    await rig.report(a, reason="ResourcesProgressing", message="no pod is ready")
    await rig.app.says("Progressing", "no pod is ready")

    async def is_rolled_back():
        return (await rig.app.get()).status.history[-1].state == "RolledBack"

    await clock.advance_until(is_rolled_back, 301)


async def test_what_ocms_agent_says_of_a_paused_work_does_not_make_its_revision_the_last_good_one(rig):
    (a,) = await rig.join(1)
    await rig.apply("1")
    await rig.has({a: "1"})
    await set_paused(rig, a, True)
    await rig.fleet.report((await rig.app.works())[a][0], HEALTHY)
    status = await rig.app.says("Paused", "paused before it became healthy")
    assert status.clusters[0].last_good == 0

    await set_paused(rig, a, False)
    await rig.fleet.report((await rig.app.works())[a][0], HEALTHY)
    assert (await rig.app.says("Healthy")).clusters[0].last_good == 1


async def test_a_rollback_says_that_it_has_not_reached_every_cluster(rig):
    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    await rig.apply("2")
    await rig.has({a: "2", b: "2"})
    await rig.hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": {"pausedClusters": [b]}})
    await rig.app.says("Progressing", "1 paused")
    await rig.fail(a)
    await rig.has({a: "1", b: "2"})
    await rig.report(a)
    await rig.app.says("RolledBack", "Rolled back to revision 1; 1 paused")


async def test_a_cluster_that_is_left_out_half_way_shows_what_it_retains(rig):
    a, b = await rig.join(2)
    await rig.app.apply([config_map("old", "default")], "--clusters", a, "--no-wait")
    await holds(rig, a, "old")
    await rig.report(a)
    await rig.app.says("Healthy")
    await rig.app.apply([config_map("new", "default")], "--clusters", a, "--no-wait")
    await holds(rig, a, "new", "old")
    await rig.app.apply([config_map("new", "default")], "--clusters", b, "--no-wait")
    status = await rig.app.says("Progressing", "stays as it was")
    assert [(x.name, x.last_good, x.retained) for x in status.clusters if x.state == "Kept"] == [(a, 1, 1)]
