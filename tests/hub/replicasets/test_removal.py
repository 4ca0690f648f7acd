"""When a replica set's works are deleted, and when they must be kept."""

import asyncio

import msgspec
import pytest

from muster.api.placement import DECISIONS, PLACEMENTS
from muster.api.replicaset import DELETING, REPLICA_SET_FINALIZER, REPLICA_SETS, VERIFIED
from muster.api.work import WORK_SUMMARIES, WORKS, DeleteOption
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.hub.replicasets.removal import WorkRemover
from muster.kube.client import Client
from muster.rollout.engine import RolloutGroup
from muster.runtime.manager import Manager
from muster.scheduling.selection import PlacementSelection, SelectionProblem
from muster.works.orphaning import widened
from tests.hub.replicasets.fleet import progressive, template
from tests.support.waiting import eventually, gone


@pytest.fixture
async def deployed(fleet):
    """A replica set on two clusters, each in a decision of its own."""
    a, b = await fleet.join(2)
    await fleet.place([a], [b])
    fleet.start()
    app = await fleet.create()
    return app, a, b, await fleet.wait_for_versions(app, {a: "1", b: "1"})


async def test_a_deselected_cluster_loses_its_work_even_an_outdated_one(fleet, deployed):
    app, a, b, _ = deployed
    await fleet.edit(app, placementRefs=[progressive(maxConcurrency=1)], manifestWorkTemplate=template("2"))
    await fleet.wait_for_versions(app, {a: "2", b: "1"})
    await fleet.place([a], [])
    await fleet.wait_for_versions(app, {a: "2"})
    await fleet.place([], [])
    await fleet.wait_for_versions(app, {})
    await fleet.wait_for_condition(app, "False PlacementDecisionEmpty", VERIFIED)
    await fleet.wait_for_condition(app, "True Complete")


async def test_unsettled_placements_delete_nothing(fleet, hub, deployed):
    app, a, b, works = deployed

    async def kept(why):
        await fleet.wait_for_condition(app, why, VERIFIED)
        await fleet.wait_for_condition(app, f"{b} (kept until every Placement is settled)")
        left = await fleet.works(app)
        assert (left[a].metadata.uid, left[b]) == (works[a].metadata.uid, works[b])

    await fleet.place([a], [], settle=False)
    await kept("has decisions that do not match its status")

    await fleet.place([a], [], extra={"PlacementMisconfigured": True})
    await kept("False PlacementMisconfigured: Placement all is misconfigured: the agent says True")

    await fleet.place([a], [b])
    await fleet.wait_for_condition(app, "True AsExpected: 2 selected", VERIFIED)
    await hub.request("DELETE", DECISIONS.path("all-decision-2", fleet.namespace))
    await kept("has decisions that do not match its status")

    await hub.patch(PLACEMENTS, "all", fleet.namespace, {"spec": {"numberOfClusters": 1}})
    await kept("has not been scheduled since it was edited")

    await hub.request("DELETE", PLACEMENTS.path("all", fleet.namespace))
    await kept("False PlacementDecisionNotFound: Placement all does not exist")

    await fleet.place([a], name="other")
    await fleet.edit(app, placementRefs=[{"name": "mistyped"}, {"name": "other"}])
    await kept("Placement mistyped does not exist")


async def test_stale_caches_delete_nothing(fleet, hub, hub_plane, deployed):
    app, a, b, _ = deployed
    await fleet.stop()
    works = {
        work.metadata.namespace: [work] for name in (a, b) for work in await hub.list(WORK_SUMMARIES, name)
    }
    async with Client(hub_plane.connection) as client:
        manager = Manager(client)  # It never runs, so its caches know nothing.
        remover = WorkRemover(manager, SelectionReader(manager))
        only_a = [PlacementSelection("all", [RolloutGroup(0, "", [a])])]
        await remover.remove_deselected(app, only_a, works, lambda: True)
        assert await fleet.versions(app) == {a: "1", b: "1"}

        await fleet.place([a], [])
        await fleet.edit(app, placementRefs=[{"name": "all"}, {"name": "added"}])
        await remover.remove_deselected(app, only_a, works, lambda: True)
        assert await fleet.versions(app) == {a: "1", b: "1"}

        # Nor can a cold cache make a deleted replica set leave works behind.
        latest = await hub.get(REPLICA_SETS, app.name, fleet.namespace)
        assert (await remover.remove_all(await hub.delete(REPLICA_SETS, latest), [])).keys() == {a, b}
        assert await fleet.versions(app) == {}


async def test_decisions_without_an_observed_generation_must_be_stable(fleet, hub, hub_plane, clock):
    await fleet.place(["a"], ["b"])
    await hub.patch(PLACEMENTS, "all", fleet.namespace, {"status": {"conditions": []}}, "status")

    class InterruptedClient(Client):
        """The scheduler writes its next page right after the first list."""

        async def list(self, *arguments, **options):
            listed = await super().list(*arguments, **options)
            status = {"decisions": [{"clusterName": "c", "reason": ""}]}
            await hub.patch(DECISIONS, "all-decision-2", fleet.namespace, {"status": status}, "status")
            return listed

    async def confirm():
        reading = asyncio.create_task(decisions.confirm("all", fleet.namespace))
        await clock.advance_until(reading.done, STABLE_SECONDS)
        return reading.result()

    async with InterruptedClient(hub_plane.connection) as client:
        decisions = SelectionReader(Manager(client))
        assert (await confirm()).doubt is SelectionProblem.INCOMPLETE
        stable = await confirm()
    assert (stable.settled, stable.clusters) == (True, {"a", "c"})


async def test_background_deletion_does_not_wait_for_agents(fleet, hub, deployed):
    app, a, _, works = deployed
    await fleet.hold(works[a])
    await fleet.stop()
    await hub.delete(REPLICA_SETS, app)
    fleet.start()
    await gone(hub, REPLICA_SETS, app.name, fleet.namespace)
    assert {name: work.deleting for name, work in (await fleet.works(app)).items()} == {a: True}


async def test_foreground_deletion_waits_and_names_the_remaining_clusters(fleet, hub, deployed):
    app, a, _, works = deployed
    await fleet.hold(works[a])
    await fleet.edit(app, cascadeDeletionPolicy="Foreground")
    await hub.delete(REPLICA_SETS, app)
    await fleet.wait_for_condition(app, f"1 left: {a} (its agent is removing the work)", DELETING)
    await fleet.hold(works[a], False)
    await gone(hub, REPLICA_SETS, app.name, fleet.namespace)
    assert await fleet.works(app) == {}


async def test_orphaning_reaches_the_agent_before_the_deletion_does(fleet, hub, deployed):
    app, a, _, works = deployed
    await fleet.hold(works[a])
    await fleet.report(works[a])
    await fleet.stop()
    await fleet.edit(app, manifestWorkTemplate=template("2", deleteOption={"propagationPolicy": "Orphan"}))
    await hub.delete(REPLICA_SETS, app)
    fleet.start()
    await fleet.wait_for_condition(
        app, f"1 left: {a} (its agent has not confirmed which objects to orphan)", DELETING
    )
    work = (await fleet.wait_for_versions(app, {a: "1"}))[a]
    assert (work.deleting, work.spec.delete_option.propagation_policy) == (False, "Orphan")
    await fleet.report(work)
    await gone(hub, REPLICA_SETS, app.name, fleet.namespace)
    assert (await fleet.works(app))[a].deleting


async def test_a_reselected_cluster_gets_a_new_work_once_the_old_one_is_deleted(fleet, hub, deployed):
    app, a, b, works = deployed
    await fleet.hold(works[b])
    await fleet.place([a], [])
    await fleet.wait_for_condition(app, f"deselected: {b} (its agent is removing the work)")
    await fleet.place([a], [b])
    await fleet.wait_for_condition(app, f"1 blocked: {b} (its last work is still being deleted)")
    await fleet.hold(works[b], False)
    again = await eventually(lambda: hub.get(WORKS, app.work_name, b))
    assert again.metadata.uid != works[b].metadata.uid


async def test_works_stay_if_the_finalizer_is_removed_and_a_new_set_adopts_them(fleet, hub, deployed):
    app, _, _, works = deployed
    await fleet.stop()
    assert (await hub.delete(REPLICA_SETS, app)).metadata.finalizers == [REPLICA_SET_FINALIZER]
    await hub.patch(REPLICA_SETS, app.name, fleet.namespace, {"metadata": {"finalizers": []}})
    fleet.start()
    await fleet.wait_for_condition(await fleet.create(name="bystander"), "0 of 2 clusters")
    await fleet.wait_for_condition(await fleet.create(), "2 progressing")
    assert await fleet.works(app) == works


def option(policy, names=""):
    rules = {"orphaningRules": [{"resource": "secrets", "name": name} for name in names]} if names else None
    return msgspec.convert({"propagationPolicy": policy, "selectivelyOrphans": rules}, DeleteOption)


@pytest.mark.parametrize(
    ("own", "wanted", "result"),
    [
        (None, None, None),
        (None, option("Orphan"), option("Orphan")),
        (option("Orphan"), option("Foreground"), option("Orphan")),
        (option("Orphan"), option("SelectivelyOrphan", "a"), option("Orphan")),
        (option("Foreground", "z"), option("SelectivelyOrphan", "a"), option("SelectivelyOrphan", "a")),
        (
            option("SelectivelyOrphan", "a"),
            option("SelectivelyOrphan", "ab"),
            option("SelectivelyOrphan", "ab"),
        ),
        (
            option("SelectivelyOrphan", "a"),
            option("SelectivelyOrphan", "b"),
            option("SelectivelyOrphan", "ab"),
        ),
    ],
)
def test_orphaning_only_widens(own, wanted, result):
    assert widened(own, wanted) == result
    assert widened(result, wanted) == result
