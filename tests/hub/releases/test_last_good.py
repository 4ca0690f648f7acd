"""Each cluster's own last good revision, on a real hub. The test plays the agents."""

from muster.api.release import RELEASES
from muster.api.work import WORKS
from muster.releases.stamps import last_stamp
from tests.hub.releases.shipping import refusal
from tests.support.waiting import eventually


async def ship_to(rig, version, cluster, others):
    await rig.apply(version, where=["--clusters", cluster])
    await rig.has(others | {cluster: version})
    await rig.report(cluster)
    await rig.app.says("Healthy", f"Revision {version}")


async def test_a_failure_on_prod_returns_to_prods_revision_and_not_to_devs(rig):
    dev, prod = await rig.join(2)
    await rig.hub.patch(RELEASES, *await released(rig, prod), {"spec": {"historyLimit": 2}})
    for version in "234":  # More than the history holds.
        await ship_to(rig, version, dev, {prod: "1"})
    await rig.apply("bad", where=["--clusters", prod])
    await rig.has({dev: "4", prod: "bad"})
    await rig.restart()
    await rig.fail(prod)
    await rig.has({dev: "4", prod: "1"})
    await rig.report(prod)
    status = await rig.app.says("RolledBack", "Rolled back to revision 1")
    assert {x.name: x.last_good for x in status.clusters if x.stage} == {prod: 1}


async def released(rig, cluster):
    await ship_to(rig, "1", cluster, {})
    return rig.app.name, rig.app.namespace


async def test_clusters_with_different_pasts_each_return_to_their_own(rig):
    a, b, new = await rig.join(3)
    await ship_to(rig, "1", a, {})
    await ship_to(rig, "2", b, {a: "1"})
    await rig.apply("3")
    await rig.has({a: "3", b: "3", new: "3"})
    await rig.report(a)
    await rig.app.says("Progressing", "healthy on 1 of 3")
    await rig.fail(b)
    await rig.has({a: "1", b: "2", new: "3"})
    await rig.report(a, b)
    await rig.app.says(
        "RolledBack", f"Rolled back to revisions 1, 2, but not on {new}: it has no earlier revision"
    )
    assert "different revisions before (1, 2)" in await refusal(rig.app.run("rollback"))


async def test_a_cluster_that_is_healthy_with_a_superseded_revision_stays_on_it_in_a_rollback(rig):
    canary, other = clusters = await rig.join(2)
    await rig.ship(clusters)
    await rig.apply("2")
    await rig.has({canary: "2", other: "2"})
    await rig.apply("3", "--canary", "1")
    await rig.has({canary: "3", other: "2"})
    await rig.report(other)
    (before,) = (await rig.app.works())[other]
    await rig.fail(canary)
    await rig.has({canary: "1", other: "2"})
    await rig.report(canary)
    status = await rig.app.says("RolledBack")
    assert {x.name: x.last_good for x in status.clusters} == {canary: 1, other: 2}
    (after,) = (await rig.app.works())[other]
    assert after.metadata.generation == before.metadata.generation


async def test_a_rollback_by_hand_skips_what_only_other_clusters_had(rig):
    dev, prod = await rig.join(2)
    await ship_to(rig, "1", prod, {})
    await ship_to(rig, "2", dev, {prod: "1"})
    await ship_to(rig, "3", prod, {dev: "2"})
    assert "back to revision 1" in await rig.app.run("rollback", "--no-wait")
    await rig.has({dev: "2", prod: "1"})


async def test_a_revision_that_passed_elsewhere_is_rolled_back_where_it_misses_its_deadline(rig, clock):
    dev, prod = clusters = await rig.join(2)
    await rig.ship(clusters)
    await ship_to(rig, "2", dev, {prod: "1"})
    await rig.apply("2")
    await rig.has({dev: "2", prod: "2"})
    await rig.report(prod, reason="ResourcesProgressing", message="no pod is ready")
    await rig.app.says("Progressing", "no pod is ready")
    clock.advance(601)
    await rig.has({dev: "2", prod: "1"})
    await rig.restart()
    await rig.report(prod)
    status = await rig.app.says(
        "Degraded", "not healthy after 10m: no pod is ready; rolled back to revision 1"
    )
    assert (status.history[-1].state, status.history[-1].failure.partition(":")[0]) == (
        "PartlyRolledBack",
        prod,
    )
    await rig.has({dev: "2", prod: "1"})

    await rig.apply("2")
    await rig.has({dev: "2", prod: "2"})
    await rig.report(prod)
    await rig.app.says("Healthy")


async def test_a_fault_after_a_cluster_was_healthy_rolls_nothing_back(rig):
    (a,) = await rig.join(1)
    await ship_to(rig, "1", a, {})
    await ship_to(rig, "2", a, {})
    await rig.fail(a)
    assert (await rig.app.says("Degraded", "it crashed")).history[-1].state == "Succeeded"
    await rig.has({a: "2"})


async def test_health_that_came_while_the_hub_was_down_counts(rig):
    (a,) = await rig.join(1)
    await rig.apply("1")
    await rig.has({a: "1"})
    await rig.fleet.stop()
    await rig.report(a)
    await rig.apply("2")
    await rig.restart()
    await rig.has({a: "2"})
    (work,) = await eventually(lambda: rig.hub.list(WORKS, a))
    assert last_stamp(work).good == (1,)
