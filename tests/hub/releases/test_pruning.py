"""Dropped objects go last, on a real cluster. It has no nodes, so only a Deployment of no replicas is healthy."""

import pytest

from muster.agent.work.stuck_pods import PODS
from muster.api.release import PRUNE_NOW, RELEASES
from tests.hub.releases.shipping import refusal
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, custom_kind, deployment, read
from tests.support.waiting import eventually, gone


@pytest.fixture
def app(member, new_app):
    return new_app(targets=["--clusters", member.name])


async def uid(cluster, resource, name, namespace):
    found = await cluster.get(resource, name, namespace)
    assert not found.deleting
    return found.metadata.uid


async def test_a_rejected_revision_deletes_nothing(app, cluster, namespace):
    await app.apply(
        [config_map("dropped", namespace), config_map("conf", namespace, v="1")], "--wait-healthy"
    )
    before = await uid(cluster, CONFIG_MAPS, "dropped", namespace)
    typo = config_map("conf", namespace, v="2") | {"connectTimeout": 1}
    assert "Rolled back to revision 1" in await refusal(app.apply([typo, config_map("added", namespace)]))
    await app.says("RolledBack")
    assert await uid(cluster, CONFIG_MAPS, "dropped", namespace) == before
    await gone(cluster, CONFIG_MAPS, "added", namespace)


async def test_a_renamed_workload_stays_until_its_successor_is_healthy(app, member, cluster, namespace):
    await app.apply([deployment("old", namespace, replicas=0)], "--wait-healthy")
    before = await uid(cluster, DEPLOYMENTS, "old", namespace)
    await app.apply([deployment("new", namespace, replicas=1)])
    (status,) = (await app.says("Progressing", f"Deployment {namespace}/new")).clusters
    assert (status.step, status.retained, status.last_good) == ("Verifying", 1, 1)
    await member.catch_up()
    assert await uid(cluster, DEPLOYMENTS, "old", namespace) == before

    await app.apply([deployment("new", namespace, replicas=0)], "--wait-healthy")
    (status,) = (await app.says("Healthy")).clusters
    assert (status.step, status.retained, status.last_good) == ("Done", 0, 3)
    assert not await cluster.find(DEPLOYMENTS, "old", namespace)


async def test_a_dropped_object_that_is_unhealthy_holds_nothing_back(app, cluster, namespace):
    await app.apply([deployment("broken", namespace, replicas=1), config_map("conf", namespace)])
    await app.apply([config_map("conf", namespace)], "--wait-healthy")
    assert not await cluster.find(DEPLOYMENTS, "broken", namespace)


async def test_pruning_can_be_asked_for_before_health(app, hub, cluster, namespace):
    await app.apply([deployment("old", namespace, replicas=0)], "--wait-healthy")
    await app.apply([deployment("new", namespace, replicas=1)])
    await hub.patch(RELEASES, app.name, app.namespace, {"metadata": {"annotations": {PRUNE_NOW: "2"}}})
    await gone(cluster, DEPLOYMENTS, "old", namespace)
    assert (await app.says("Progressing")).clusters[0].last_good == 1

    async def is_used_up():
        return PRUNE_NOW not in (await app.get()).metadata.annotations

    await eventually(is_used_up)


async def test_a_release_can_state_its_own_health_rule(app, hub, cluster, namespace):
    crd, widgets = custom_kind()
    await app.apply([crd], "--wait-healthy")
    rule = {"group": widgets.group, "kind": widgets.kind, "healthyWhen": "object.spec.phase == 'Up'"}
    rule["failedWhen"] = "object.spec.phase == 'Down'"
    await hub.patch(RELEASES, app.name, app.namespace, {"spec": {"healthRules": [rule]}})
    await app.apply([crd, widgets.body("one", namespace, spec={"size": 1})])
    await app.says("Progressing", "its health rule gives no result")
    await cluster.patch(widgets, "one", namespace, {"spec": {"phase": "Starting"}})
    await app.says("Progressing", "waiting until object.spec.phase == 'Up'")
    await cluster.patch(widgets, "one", namespace, {"spec": {"phase": "Up"}})
    await app.says("Healthy")
    await cluster.patch(widgets, "one", namespace, {"spec": {"phase": "Down"}})
    await app.says("Degraded", "it has failed, as")

    await hub.patch(
        RELEASES, app.name, app.namespace, {"spec": {"healthRules": [rule | {"healthyWhen": "a =="}]}}
    )
    await app.says("Blocked", "is not valid CEL")
    assert (await eventually(lambda: read(cluster, widgets, "one", namespace)))["spec"]["size"] == 1


async def test_a_rollback_says_what_it_could_not_take_back(app, cluster, namespace):
    crd, widgets = custom_kind()
    (old,) = crd["spec"]["versions"]
    newer = crd | {"spec": crd["spec"] | {"versions": [old | {"storage": False}, old | {"name": "v9"}]}}
    await app.apply([crd], "--wait-healthy")
    await refusal(app.apply([newer, config_map("bad", namespace) | {"typo": 1}]))
    status = await app.says("RolledBack", "Rolled back to revision 1, with differences on")
    assert (status.clusters[0].state, "v9" in status.clusters[0].cause) == ("Healthy", True)
    assert await cluster.list(widgets, namespace) == []


async def test_a_stateful_sets_pod_of_an_abandoned_template_is_replaced(app, cluster, namespace):
    def stateful_set(image):
        body = deployment("db", namespace, image, replicas=1)
        return [body | {"kind": "StatefulSet"}]

    async def runs(image):
        async def check():
            return (await read(cluster, PODS, "db-0", namespace))["spec"]["containers"][0]["image"] == image

        await eventually(check)

    await app.apply(stateful_set("db:1"))
    await runs("db:1")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    await cluster.patch(PODS, "db-0", namespace, {"status": ready}, "status")
    await app.says("Healthy")
    await app.apply(stateful_set("db:broken"))
    await runs("db:broken")
    await app.run("rollback")
    await runs("db:1")


async def test_an_object_that_outlasts_a_prune_for_its_failing_replacement_is_named(
    app, hub, cluster, namespace, new_member
):
    await app.apply([deployment("old", namespace, replicas=0)], "--wait-healthy")
    await app.apply([deployment("new", namespace, replicas=-1)], "--on-failure", "halt", "--no-wait")
    await app.says("Failed")
    await hub.patch(RELEASES, app.name, app.namespace, {"metadata": {"annotations": {PRUNE_NOW: "2"}}})
    held = f"{namespace}/old: it is kept until Deployment {namespace}/new"
    await app.says("Failed", held)
    other = await new_member().join()
    await other.stop()  # The two share one real cluster.
    await app.run(
        "apply", "-f", app.file([config_map("a", namespace)]), "--clusters", other.name, "--no-wait"
    )
    await app.says("Progressing", f"stays as it was; deployments.apps {held}")
    assert await uid(cluster, DEPLOYMENTS, "old", namespace)
