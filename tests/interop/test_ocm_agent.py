"""OCM's agent and clusteradm on Muster's hub."""

import json

import pytest

from benchmarks.programs import Muster
from muster.api import cluster as names
from muster.api.builtin import LEASES, NAMESPACES
from muster.api.cluster import CLUSTERS
from muster.api.replicaset import REPLICA_SETS, ROLLED_OUT
from muster.api.work import WORKS
from tests.interop.fleet import change_template, holds, managers, replica_set, running
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import eventually, gone, reaches, unique


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("ocm-agent"), ocm, Muster(), ocm, ["east"]) as fleet:
        yield fleet


async def test_it_joins_and_reports(hub, cluster):
    for condition in (names.ACCEPTED, names.JOINED, names.AVAILABLE):
        joined = await reaches(hub, CLUSTERS, "east", "", condition)
    assert joined.status.version.kubernetes == (await cluster.get_json("/version"))["gitVersion"]

    async def untainted():
        return not (await hub.get(CLUSTERS, "east")).spec.taints

    await eventually(untainted)


async def test_it_renews_the_lease(hub):
    before = await hub.get(LEASES, names.LEASE_NAME, "east")
    await hub.patch(CLUSTERS, "east", "", {"spec": {"leaseDurationSeconds": 30}})  # Restarts its cycle.

    async def renewed():
        return (await hub.get(LEASES, names.LEASE_NAME, "east")).spec.renew_time != before.spec.renew_time

    await eventually(renewed)
    await reaches(hub, CLUSTERS, "east", "", names.CLOCK_SYNCED)


async def test_clusteradm_lists_it(fleet, cluster):
    header, row = fleet.clusteradm("get", "clusters", "-o", "table").strip().splitlines()
    assert header.split()[:3] == ["NAME", "ACCEPTED", "AVAILABLE"]
    assert row.split()[:4] == ["east", "true", "True", "default"]
    assert (await cluster.get_json("/version"))["gitVersion"] in fleet.clusteradm("get", "clusters")


async def test_it_applies_and_removes_a_work(hub, cluster, namespace):
    made = await hub.create(WORKS, work(unique("work"), "east", [config_map("one", namespace, key="sent")]))
    await reaches(hub, WORKS, made.name, "east", "Available")
    await holds(cluster, "one", namespace, key="sent")

    await hub.delete(WORKS, made)
    await gone(hub, WORKS, made.name, "east")
    assert await cluster.find(CONFIG_MAPS, "one", namespace) is None


async def test_muster_apply_and_delete(fleet, cluster):
    app, namespace = unique("app"), unique("ns")

    def apply(*manifests):
        text = "\n---\n".join(map(json.dumps, manifests))
        fleet.muster("apply", app, "-f", "-", "-n", namespace, "--create-namespace", input=text)

    apply(config_map("kept", "", ours="1", dropped="1"), config_map("pruned", ""))
    live = (await cluster.get(CONFIG_MAPS, "kept", namespace)).json()
    assert ("work-agent", "Apply") in managers(live)

    # The Update strategy would wipe this field out.
    await cluster.patch(CONFIG_MAPS, "kept", namespace, {"data": {"theirs": "1"}})
    apply(config_map("kept", "", ours="2"))
    live = (await cluster.get(CONFIG_MAPS, "kept", namespace)).json()
    assert live["data"] == {"ours": "2", "theirs": "1"}
    await gone(cluster, CONFIG_MAPS, "pruned", namespace)

    fleet.muster("delete", app)
    assert await cluster.find(CONFIG_MAPS, "kept", namespace) is None
    assert not (await cluster.get(NAMESPACES, namespace)).deleting


async def test_it_follows_a_replica_set(hub, cluster, namespace):
    made = await replica_set(hub, [config_map("one", namespace, version="1")], {"type": "All"})
    await holds(cluster, "one", namespace, version="1")

    await change_template(hub, made, [config_map("one", namespace, version="2")])
    await holds(cluster, "one", namespace, version="2")
    done = await reaches(hub, REPLICA_SETS, made.name, made.metadata.namespace, ROLLED_OUT)
    assert (done.status.summary.updated, done.status.summary.applied) == (1, 1)

    await hub.delete(REPLICA_SETS, made)
    await gone(cluster, CONFIG_MAPS, "one", namespace)
