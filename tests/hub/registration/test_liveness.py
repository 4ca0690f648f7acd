"""Heartbeats, clocks and taints."""

import pytest

from muster.admin.membership.removal import remove_cluster
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.builtin import EVENTS, LEASES
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find, is_true
from muster.api.times import timestamp
from muster.clock import using
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.local.ports import free_port
from muster.runtime.informer import Informer
from tests.support.clock import MovableClock
from tests.support.fleet import Member
from tests.support.proxy import Gateway, TcpProxy
from tests.support.waiting import eventually, reaches, unique

LEASE_SECONDS = 60  # The default. The grace period is five times as long.
DAY = 86400


async def taints_become(hub, name, *keys):
    async def check():
        taints = (await hub.get(CLUSTERS, name)).spec.taints
        assert [taint.key for taint in taints] == list(keys)
        return all(taint.time_added for taint in taints)

    await eventually(check)


def becomes(clock, step, hub, name, type, status="True", reason=None):
    """Advances the clock until the cluster has the condition, and returns the cluster."""
    return clock.advance_until(
        lambda: reaches(hub, CLUSTERS, name, "", type, status, reason, timeout=0), step
    )


async def renew_past_the_grace_period(hub, name, hub_clock, agent_clock):
    """Has the agent renew its lease seven times, and moves the hub's clock by one lease duration each time."""
    renewals = set()

    async def renewed():
        seen = len(renewals)
        renewals.add((await hub.get(LEASES, names.LEASE_NAME, name)).spec.renew_time)
        return len(renewals) > seen

    await renewed()
    for _ in range(7):
        await agent_clock.advance_until(renewed, step=LEASE_SECONDS / 2)
        hub_clock.advance(LEASE_SECONDS)
    await agent_clock.advance_until(renewed, step=LEASE_SECONDS / 2)


async def event_reasons(hub, name):
    return [event.json()["reason"] for event in await hub.list(EVENTS, name)]


async def test_a_cluster_without_heartbeats_is_tainted_and_recovers(member, hub, clock):
    await hub.create(ADDONS, ADDONS.body("monitor", member.name, spec={}))
    healthy = {
        "type": "Available",
        "status": "True",
        "reason": "R",
        "message": "",
        "lastTransitionTime": timestamp(),
    }
    # By default the agent would judge it by a Lease, and overwrite this.
    status = {"conditions": [healthy], "healthCheck": {"mode": "Customized"}}
    await hub.patch(ADDONS, "monitor", member.name, {"status": status}, "status")

    async def labelled(state):
        labels = (await hub.get(CLUSTERS, member.name)).metadata.labels
        return labels.get("feature.open-cluster-management.io/addon-monitor") == state

    await eventually(lambda: labelled("available"))
    await member.stop()
    await becomes(
        clock, LEASE_SECONDS, hub, member.name, names.AVAILABLE, "Unknown", "ManagedClusterLeaseUpdateStopped"
    )
    await taints_become(hub, member.name, names.UNREACHABLE_TAINT)
    await reaches(
        hub, ADDONS, "monitor", member.name, "Available", "Unknown", "ManagedClusterLeaseUpdateStopped"
    )
    await eventually(lambda: labelled("unreachable"))
    await member.start()
    await member.reaches(names.AVAILABLE)
    await taints_become(hub, member.name)

    async def recorded():
        return "AvailableUnknown" in await event_reasons(hub, member.name)

    await eventually(recorded)


@pytest.mark.parametrize("offset", [-DAY, DAY])
async def test_a_wrong_clock_is_reported_but_the_cluster_stays_available(member, hub, clock, offset):
    await member.stop()
    with using(agent_clock := MovableClock()):
        agent_clock.advance(offset)
        await member.start()
    await member.reaches(names.CLOCK_SYNCED, "False", "ManagedClusterClockOutOfSync")
    await renew_past_the_grace_period(hub, member.name, clock, agent_clock)
    assert is_true((await hub.get(CLUSTERS, member.name)).status.conditions, names.AVAILABLE)
    assert "AvailableUnknown" not in await event_reasons(hub, member.name)
    await member.stop()
    await member.start()  # On the hub's clock.
    await member.reaches(names.CLOCK_SYNCED)


async def test_a_cluster_recreated_under_its_agent_resumes_without_flapping(
    running_hub, new_member, hub, background, clock
):
    with using(agent_clock := MovableClock()):
        member = await new_member().join()
    metadata = {"annotations": (await hub.get(CLUSTERS, member.name)).metadata.annotations}
    await remove_cluster(hub, member.name)
    clusters, seen = Informer(hub, CLUSTERS, name=member.name), []
    clusters.listen(lambda _, new: seen.append(new and find(new.status.conditions, names.AVAILABLE)))
    background.start(clusters.run())
    await clusters.synced.wait()
    await hub.create(CLUSTERS, CLUSTERS.body(member.name, "", metadata, spec={"hubAcceptsClient": True}))
    await member.reaches(names.AVAILABLE)
    await renew_past_the_grace_period(hub, member.name, clock, agent_clock)
    assert {available.status for available in seen if available} == {"True"}


async def test_a_hub_that_starts_gives_every_lease_a_fresh_grace_period(
    member, running_hub, hub, as_hub, background, clock
):
    await member.stop()
    await background.stop(running_hub)
    # Its grace period is longer than this test can advance the clock, and shorter than the lease's age.
    await hub.patch(CLUSTERS, member.name, "", {"spec": {"leaseDurationSeconds": 3600}})
    expired = {"spec": {"renewTime": timestamp(clock.now() - DAY, micro=True)}}
    await hub.patch(LEASES, names.LEASE_NAME, member.name, expired)
    background.start(Hub(as_hub, HubSettings(leader_election=False)).run())
    agentless = unique("c")
    spec = {"hubAcceptsClient": True, "leaseDurationSeconds": 1}
    await hub.create(CLUSTERS, CLUSTERS.body(agentless, spec=spec))
    await becomes(clock, 1, hub, agentless, names.AVAILABLE, "Unknown")
    assert find((await hub.get(CLUSTERS, member.name)).status.conditions, names.AVAILABLE).status == "True"


async def test_a_cluster_whose_api_server_is_down_is_unavailable(
    running_hub, hub, cluster_plane, background, tmp_path
):
    async with (
        TcpProxy(cluster_plane.connection.server) as proxy,
        Client(proxy.route(cluster_plane.connection)) as cluster,
    ):
        with using(agent_clock := MovableClock()):
            member = await Member(hub, cluster, background, tmp_path).join()
        server, proxy.target = proxy.target, f"https://127.0.0.1:{free_port()}"
        proxy.cut()
        reason = "ManagedClusterKubeAPIServerUnavailable"
        down = await becomes(agent_clock, 5, hub, member.name, names.AVAILABLE, "False", reason)
        assert down.status.version.kubernetes
        await taints_become(hub, member.name, names.UNAVAILABLE_TAINT)
        proxy.target = server
        await becomes(agent_clock, 5, hub, member.name, names.AVAILABLE)
        await member.stop()


async def test_a_users_taint_gets_a_time_and_is_kept(member, hub):
    await taints_become(hub, member.name)
    await hub.patch(
        CLUSTERS, member.name, "", {"spec": {"taints": [{"key": "repair", "effect": "NoSelect"}]}}
    )
    await taints_become(hub, member.name, "repair")


async def test_a_cluster_does_not_wait_for_the_add_on_cache_and_keeps_its_labels_until_it_syncs(
    member, running_hub, hub, hub_plane, background, clock
):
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
        await clock.advance_until(lambda: gateway.throttled, step=1)
        assert await labelled()
        gateway.throttles = lambda request: False
        await eventually(unlabelled)
        await background.stop(task)
