"""Muster's agent on OCM's hub."""

import pytest

from benchmarks.programs import Muster
from muster.api import cluster as names
from muster.api.cluster import CLUSTERS
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS, ROLLED_OUT
from muster.api.work import APPLIED_WORKS, WORKS
from tests.interop.fleet import change_template, holds, replica_set, running
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, deployment, work
from tests.support.waiting import eventually, gone, reaches, unique

ONE_AT_A_TIME = {"type": "Progressive", "progressive": {"maxConcurrency": 1}}


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("ocm-hub"), ocm, ocm, Muster(), ["east", "west"]) as fleet:
        yield fleet


async def test_it_joins_and_reports(hub, cluster):
    for condition in (names.ACCEPTED, names.JOINED, names.AVAILABLE, names.CLOCK_SYNCED):
        joined = await reaches(hub, CLUSTERS, "east", "", condition)
    assert joined.status.version.kubernetes == (await cluster.get_json("/version"))["gitVersion"]


async def test_it_applies_and_removes_a_work(hub, cluster, namespace):
    made = await hub.create(WORKS, work(unique("work"), "east", [config_map("one", namespace, key="sent")]))
    await reaches(hub, WORKS, made.name, "east", "Available")
    await holds(cluster, "one", namespace, key="sent")

    await hub.delete(WORKS, made)
    await gone(hub, WORKS, made.name, "east")
    assert await cluster.find(CONFIG_MAPS, "one", namespace) is None
    assert made.name not in [record.spec.manifest_work_name for record in await cluster.list(APPLIED_WORKS)]


async def test_a_progressive_rollout_finishes_with_no_rules_written(fleet, hub, cluster):
    name = unique("map")
    made = await replica_set(hub, [config_map(name, "default", version="1")], ONE_AT_A_TIME)
    async with fleet.client("west") as west:
        for client in (cluster, west):
            await holds(client, name, "default", version="1")
        await finished(hub, made)

        await change_template(hub, made, [config_map(name, "default", version="2")])
        for client in (cluster, west):
            await holds(client, name, "default", version="2")
        await finished(hub, made)

        await hub.delete(REPLICA_SETS, made)
        for client in (cluster, west):
            await gone(client, CONFIG_MAPS, name, "default")


async def test_a_progressive_rollout_waits_for_a_deployment(fleet, hub):
    name = unique("app")
    made = await replica_set(hub, [deployment(name, "default")], ONE_AT_A_TIME)
    selector = f"{REPLICA_SET_LABEL}={made.label}"
    first, *_ = await eventually(lambda: hub.list(WORKS, labels=selector))
    await reaches(hub, WORKS, first.name, first.metadata.namespace, "Progressing")

    async def seen_by_the_hub():
        return (await hub.get(REPLICA_SETS, made.name, made.metadata.namespace)).status.summary.progressing

    await eventually(seen_by_the_hub)
    assert len(await hub.list(WORKS, labels=selector)) == 1

    # These clusters have no nodes, so only a Deployment of no replicas can be healthy.
    await change_template(hub, made, [deployment(name, "default", replicas=0)])
    await finished(hub, made)
    for cluster_name in fleet.clusters:
        async with fleet.client(cluster_name) as cluster:
            assert (await cluster.get(DEPLOYMENTS, name, "default")).json()["spec"]["replicas"] == 0


async def finished(hub, made):
    async def check():
        live = await reaches(hub, REPLICA_SETS, made.name, made.metadata.namespace, ROLLED_OUT)
        return live.status.summary.available == 2

    await eventually(check)
