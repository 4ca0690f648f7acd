"""Muster's agent replaces OCM's on a cluster that already holds work."""

import asyncio
from functools import partial

import pytest

from benchmarks.programs import Muster
from muster.api.builtin import SECRETS, SIGNING_REQUESTS
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.conditions import find
from muster.api.release import RELEASE_LABEL
from muster.api.work import APPLIED_WORKS, WORK_SUMMARIES, WORKS
from muster.kube.client import Client
from muster.local.children import stop_all
from muster.pki.identity import SECRET
from muster.works.reports import true_conditions
from tests.hub.releases.shipping import App
from tests.interop.fleet import holds, managers, running
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config, config_map, deployment, work
from tests.support.waiting import eventually, gone, reaches

NAMESPACE = "default"
# Each is a work of one ConfigMap and one Deployment, all three of that name.
APPS = ("untouched", "switched", "deleted")


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("takeover"), ocm, Muster(), ocm, ["east"]) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def before(fleet):
    """What OCM's agent left behind. By now Muster's has reported on every work."""
    return asyncio.run(hand_over(fleet))


async def hand_over(fleet):
    async with Client(fleet.hub.connection) as hub, fleet.client("east") as cluster:
        for app in APPS:
            manifests = [config_map(app, NAMESPACE, kept="1", dropped="1"), deployment(app, NAMESPACE)]
            await hub.create(WORKS, work(app, "east", manifests))
        for app in APPS:
            await reaches(hub, WORKS, app, "east", "Available")
        stop_all([fleet.agents["east"]])
        state = {"credential": await credential(hub, cluster), "objects": await objects(cluster)}
        fleet.start_agent(Muster(), "east")
        for app in APPS:  # OCM's agent writes no such condition without a rule.
            await reaches(hub, WORKS, app, "east", "Degraded", "False")
        return state


async def credential(hub, cluster):
    secret = await cluster.get(SECRETS, SECRET, AGENT_NAMESPACE)
    stored = {key: secret.data[key] for key in ("tls.crt", "agent-name", "cluster-name")}
    return stored, [request.name for request in await hub.list(SIGNING_REQUESTS)]


async def objects(cluster):
    """By UID and generation, so that a rewrite that would restart pods shows too."""
    found = [await cluster.get(resource, "untouched", NAMESPACE) for resource in (CONFIG_MAPS, DEPLOYMENTS)]
    found += [
        applied
        for applied in await cluster.list(APPLIED_WORKS)
        if applied.spec.manifest_work_name == "untouched"
    ]
    return [(obj.metadata.uid, obj.metadata.generation, obj.metadata.owner_references) for obj in found]


async def test_it_goes_on_with_the_stored_credential(before, hub, cluster):
    assert await credential(hub, cluster) == before["credential"]


async def test_objects_and_their_record_stay_as_they_were(before, cluster):
    assert len(before["objects"]) == 3
    assert await objects(cluster) == before["objects"]


@pytest.mark.usefixtures("before")
async def test_it_removes_what_the_other_agent_applied(hub, cluster):
    await hub.delete(WORKS, await hub.get(WORKS, "deleted", "east"))
    await gone(hub, WORKS, "deleted", "east")
    for resource in (CONFIG_MAPS, DEPLOYMENTS):
        assert await cluster.find(resource, "deleted", NAMESPACE) is None


@pytest.mark.usefixtures("before")
async def test_a_switch_to_server_side_apply_has_no_conflict(hub, cluster):
    uid = (await cluster.get(CONFIG_MAPS, "switched", NAMESPACE)).metadata.uid
    manifests = [config_map("switched", NAMESPACE, kept="2"), deployment("switched", NAMESPACE, "app:2")]
    configs = [
        config(item, updateStrategy={"type": "ServerSideApply"}) for item in (CONFIG_MAPS, DEPLOYMENTS)
    ]
    spec = {"workload": {"manifests": manifests}, "manifestConfigs": configs}
    generation = (await hub.patch(WORKS, "switched", "east", {"spec": spec})).metadata.generation

    async def verdict():
        applied = find((await hub.get(WORKS, "switched", "east")).status.conditions, "Applied")
        return applied.observed_generation == generation and applied

    applied = await eventually(verdict)
    assert applied.status == "True", applied.message
    live = await holds(cluster, "switched", NAMESPACE, kept="2")
    assert live["metadata"]["uid"] == uid
    assert managers(live) == {("work-agent", "Apply")}
    pod = (await cluster.get(DEPLOYMENTS, "switched", NAMESPACE)).json()["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == "app:2"


async def test_a_large_release_follows_a_change_of_agent_either_way(
    before, fleet, ocm, hub, cluster, tmp_path
):
    app = App(hub, fleet.hub.kubeconfig, tmp_path, targets=["--clusters", "east"])
    manifests = [config_map(f"large-{number}", NAMESPACE, text=str(number) * 150_000) for number in range(5)]

    async def uids():
        return [
            (await cluster.get(CONFIG_MAPS, x["metadata"]["name"], NAMESPACE)).metadata.uid for x in manifests
        ]

    async def has_works(*, stored):
        works = await hub.list(WORK_SUMMARIES, "east", labels=f"{RELEASE_LABEL}={app.name}")
        assert {bool(x.spec.pieces) for x in works} == {stored}
        assert all("Applied" in true_conditions(x) for x in works)
        return works

    await app.apply(manifests, "--wait-healthy")
    assert len(await has_works(stored=True)) == 1
    first = await uids()
    for programs in ocm, Muster():
        stop_all([fleet.agents["east"]])
        fleet.start_agent(programs, "east")
        assert len(await eventually(partial(has_works, stored=programs is not ocm))) > 1
        assert (await app.says("Healthy")).revision == 1
        assert await uids() == first
