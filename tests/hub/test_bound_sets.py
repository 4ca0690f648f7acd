"""Nothing is written outside the sets that are bound now, whatever a Placement's decisions still say."""

import pytest

from muster.api.cluster import CLUSTERS, SET_BINDINGS, SET_LABEL, SETS
from muster.api.placement import DISABLE_ANNOTATION, MISCONFIGURED, PLACEMENTS
from muster.api.replicaset import VERIFIED
from tests.hub.addons.conftest import AddOnFleet
from tests.hub.releases.conftest import new_app, rig  # noqa: F401
from tests.hub.replicasets.fleet import progressive, template
from tests.scheduling.specs import cel
from tests.support.waiting import reaches

FROZEN = {"metadata": {"annotations": {DISABLE_ANNOTATION: "true"}}}
MISTYPED = {"spec": {"predicates": cel("managedCluster.(")}}
REFUSED = "nothing is delivered outside the namespace's bound sets"


@pytest.fixture
async def fleet(hub, as_hub, hub_namespace, background, new_addon):
    fleet = AddOnFleet(hub, as_hub, hub_namespace, background)
    yield fleet
    await fleet.clean_up()


async def schedule(fleet):
    await fleet.bind()
    await fleet.client.create(PLACEMENTS, PLACEMENTS.body("all", fleet.namespace, spec={}))


async def stop_scheduling(fleet, patch):
    await fleet.client.patch(PLACEMENTS, "all", fleet.namespace, patch)
    if patch is MISTYPED:
        await reaches(fleet.client, PLACEMENTS, "all", fleet.namespace, MISCONFIGURED)


def unbind(fleet):
    return fleet.client.request("DELETE", SET_BINDINGS.path(fleet.prefix, fleet.namespace))


async def unbind_despite_a_finalizer(fleet):
    held = {"metadata": {"finalizers": ["example.com/hold"]}}
    await fleet.client.patch(SET_BINDINGS, fleet.prefix, fleet.namespace, held)
    await unbind(fleet)


def delete_set(fleet):
    return fleet.client.request("DELETE", SETS.path(fleet.prefix))


@pytest.mark.parametrize(
    ("patch", "revoke"),
    [(FROZEN, unbind), (MISTYPED, unbind), (FROZEN, delete_set), (MISTYPED, unbind_despite_a_finalizer)],
)
async def test_replica_sets_write_nothing_new_and_delete_nothing(fleet, patch, revoke):
    clusters = await fleet.join(2)
    await schedule(fleet)
    fleet.start("placement", "replicasets")
    app = await fleet.create()
    works = await fleet.wait_for_versions(app, dict.fromkeys(clusters, "1"))
    await stop_scheduling(fleet, patch)
    await revoke(fleet)
    await fleet.wait_for_condition(app, REFUSED, VERIFIED)

    await fleet.edit(app, manifestWorkTemplate=template("2"))
    new = await fleet.create(name="new")
    for replica_set in app, new:
        await fleet.wait_for_condition(replica_set, REFUSED, VERIFIED)
    assert (await fleet.works(app), await fleet.works(new)) == (works, {})

    if revoke is not unbind_despite_a_finalizer:
        await fleet.bind()
        await fleet.wait_for_versions(app, dict.fromkeys(clusters, "2"))


async def test_a_cluster_that_leaves_the_set_keeps_what_it_has_and_the_others_go_on(fleet, hub):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    await stop_scheduling(fleet, FROZEN)
    fleet.start("replicasets")
    app = await fleet.create()
    await fleet.wait_for_versions(app, {a: "1", b: "1"})
    await hub.patch(CLUSTERS, b, "", {"metadata": {"labels": {SET_LABEL: "other"}}})
    await fleet.wait_for_condition(app, "False ClustersNotBound", VERIFIED)
    await fleet.edit(app, manifestWorkTemplate=template("2"))
    await fleet.wait_for_condition(app, f"{REFUSED}: {b}", VERIFIED)
    await fleet.wait_for_versions(app, {a: "2", b: "1"})
    await hub.patch(CLUSTERS, b, "", {"metadata": {"labels": {SET_LABEL: fleet.prefix}}})
    await fleet.wait_for_versions(app, {a: "2", b: "2"})


async def test_a_staged_rollout_waits_for_the_scheduler_and_does_not_skip_an_unbound_canary(fleet, hub):
    canary, other = await fleet.join(2)
    await hub.patch(CLUSTERS, canary, "", {"metadata": {"labels": {SET_LABEL: "other"}}})
    await fleet.place([canary], [other])
    fleet.start("replicasets")
    app = await fleet.create(progressive(maxConcurrency=1))
    await fleet.wait_for_condition(app, "False PlacementDecisionPending", VERIFIED)
    assert await fleet.works(app) == {}


async def test_an_add_on_is_neither_installed_nor_uninstalled(fleet, addon):
    a, b = await fleet.join(2)
    await fleet.place([a])
    await stop_scheduling(fleet, FROZEN)
    await addon.define("all", version=None)
    fleet.start()
    installed = await addon.wait_for_clusters([a])
    await fleet.stop()
    await fleet.place([a, b])
    await unbind(fleet)
    fleet.start()
    await addon.wait_for_progression("Stalled", f"{REFUSED}: {a}, {b}")
    assert await addon.uids() == installed


@pytest.mark.parametrize("patch", [FROZEN, MISTYPED])
async def test_a_release_gets_no_new_revision_and_is_not_removed(rig, patch):  # noqa: F811
    clusters = await rig.join(2)
    await schedule(rig.fleet)
    await rig.ship(clusters, where=["--placement", "all"])
    await stop_scheduling(rig.fleet, patch)
    await unbind(rig.fleet)
    await rig.app.says("Blocked", REFUSED)
    await rig.apply("2", where=["--placement", "all"])
    rig.clock.advance(60)
    await rig.app.says("Blocked", REFUSED)
    await rig.has(dict.fromkeys(clusters, "1"))
    await rig.fleet.bind()
    await rig.has(dict.fromkeys(clusters, "2"))
