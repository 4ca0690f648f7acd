"""Heartbeats, clocks and taints."""

import time

import pytest

from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.builtin import EVENTS, LEASES
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find, is_true
from muster.api.times import timestamp
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.local.ports import free_port
from tests.support.fleet import Member
from tests.support.proxy import Gateway, TcpProxy
from tests.support.waiting import eventually, reaches, unique

QUICK = {"spec": {"leaseDurationSeconds": 1}}


async def taints_become(hub, name, *keys):
    async def check():
        taints = (await hub.get(CLUSTERS, name)).spec.taints
        assert [each.key for each in taints] == list(keys)
        return all(each.time_added for each in taints)

    await eventually(check)


async def await_renewals(hub, name, count):
    seen = set()

    async def enough():
        seen.add((await hub.get(LEASES, names.LEASE_NAME, name)).spec.renew_time)
        return len(seen) > count

    await eventually(enough)


async def reasons(hub, name):
    return [each.json()["reason"] for each in await hub.list(EVENTS, name)]


async def test_a_silent_cluster_is_tainted_and_recovers(member, hub):
    await hub.create(ADDONS, ADDONS.body("monitor", member.name, spec={}))
    healthy = {
        "type": "Available",
        "status": "True",
        "reason": "R",
        "message": "",
        "lastTransitionTime": timestamp(),
    }
    await hub.patch(ADDONS, "monitor", member.name, {"status": {"conditions": [healthy]}}, "status")

    async def labelled(state):
        labels = (await hub.get(CLUSTERS, member.name)).metadata.labels
        return labels.get("feature.open-cluster-management.io/addon-monitor") == state

    await eventually(lambda: labelled("available"))
    await member.stop()
    await hub.patch(CLUSTERS, member.name, "", QUICK)
    await member.reaches(names.AVAILABLE, "Unknown", "ManagedClusterLeaseUpdateStopped")
    await taints_become(hub, member.name, names.UNREACHABLE_TAINT)
    await reaches(
        hub, ADDONS, "monitor", member.name, "Available", "Unknown", "ManagedClusterLeaseUpdateStopped"
    )
    await eventually(lambda: labelled("unreachable"))
    await member.start()
    await member.reaches(names.AVAILABLE)
    await taints_become(hub, member.name)
    assert "AvailableUnknown" in await reasons(hub, member.name)


@pytest.mark.parametrize("offset", [-600, 600])
async def test_a_wrong_clock_is_reported_and_costs_no_availability(member, hub, monkeypatch, offset):
    monkeypatch.setattr(
        "muster.agent.registration.heartbeat.timestamp",
        lambda micro: timestamp(time.time() + offset, micro=micro),
    )
    await hub.patch(CLUSTERS, member.name, "", QUICK)
    await member.reaches(names.CLOCK_SYNCED, "False", "ManagedClusterClockOutOfSync")
    await await_renewals(hub, member.name, 6)
    assert is_true((await hub.get(CLUSTERS, member.name)).status.conditions, names.AVAILABLE)
    assert "AvailableUnknown" not in await reasons(hub, member.name)
    monkeypatch.undo()
    await member.reaches(names.CLOCK_SYNCED)


async def test_a_hub_that_starts_gives_every_lease_a_fresh_grace_period(
    member, running_hub, hub, as_hub, background
):
    await member.stop()
    await background.stop(running_hub)
    ancient = {"spec": {"renewTime": timestamp(time.time() - 86400, micro=True)}}
    await hub.patch(LEASES, names.LEASE_NAME, member.name, ancient)
    background.start(Hub(as_hub, HubSettings(leader_election=False)).run())
    newcomer = unique("c")
    await hub.create(CLUSTERS, CLUSTERS.body(newcomer, spec={"hubAcceptsClient": True, **QUICK["spec"]}))
    await reaches(hub, CLUSTERS, newcomer, "", names.AVAILABLE, "Unknown")
    assert find((await hub.get(CLUSTERS, member.name)).status.conditions, names.AVAILABLE).status == "True"


async def test_a_cluster_whose_api_server_is_down_says_so(
    running_hub, hub, cluster_plane, background, tmp_path, monkeypatch
):
    for constant in ("HEALTHY_SECONDS", "PATIENCE_SECONDS"):
        monkeypatch.setattr(f"muster.agent.registration.probe.{constant}", 0.2)
    monkeypatch.setattr("muster.agent.registration.probe.RETRY_SECONDS", 1)
    async with (
        TcpProxy(cluster_plane.connection.server) as proxy,
        Client(proxy.route(cluster_plane.connection)) as cluster,
    ):
        member = await Member(hub, cluster, background, tmp_path).join()
        server, proxy.target = proxy.target, f"https://127.0.0.1:{free_port()}"
        proxy.cut()
        down = await member.reaches(names.AVAILABLE, "False", "ManagedClusterKubeAPIServerUnavailable")
        assert down.status.version.kubernetes
        await taints_become(hub, member.name, names.UNAVAILABLE_TAINT)
        proxy.target = server
        await member.reaches(names.AVAILABLE)
        await member.stop()


async def test_a_users_taint_is_stamped_and_kept(member, hub):
    await taints_become(hub, member.name)
    await hub.patch(
        CLUSTERS, member.name, "", {"spec": {"taints": [{"key": "repair", "effect": "NoSelect"}]}}
    )
    await taints_become(hub, member.name, "repair")


async def test_a_cluster_does_not_wait_for_add_ons_and_keeps_their_labels_until_they_are_known(
    member, running_hub, hub, hub_plane, background, monkeypatch
):
    monkeypatch.setattr("muster.runtime.manager.HEAD_START_SECONDS", 0)
    label = "feature.open-cluster-management.io/addon-gone"
    await member.stop()
    await background.stop(running_hub)
    changes = {
        "metadata": {"labels": {label: "available"}},
        "spec": {"taints": [{"key": "repair", "effect": "NoSelect"}]},
    }
    await hub.patch(CLUSTERS, member.name, "", changes)

    async def labelled():
        return label in (await hub.get(CLUSTERS, member.name)).metadata.labels

    async def unlabelled():
        return not await labelled()

    async with Gateway(hub_plane) as gateway:
        gateway.throttles = lambda request: request.path.endswith(ADDONS.plural)
        task = background.start(Hub(gateway.connection, HubSettings(leader_election=False)).run())
        await taints_become(hub, member.name, "repair")
        assert await labelled()
        gateway.throttles = lambda request: False
        await eventually(unlabelled)
        await background.stop(task)
