"""The requests that a heartbeat costs the hub, which is what limits a fleet."""

from types import SimpleNamespace

import msgspec
import pytest

from muster.agent.registration.heartbeat import Heartbeat
from muster.api.builtin import LEASES
from muster.api.cluster import ACCEPTED, CLUSTERS, LEASE_NAME
from muster.api.conditions import condition, merged
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.runtime.informer import Informer
from tests.support.proxy import Gateway
from tests.support.waiting import eventually


@pytest.fixture
async def running(hub, hub_plane, hub_namespace, background):
    """A heartbeat that has succeeded once. `results` has what it has reported since."""
    lease = await hub.create(LEASES, LEASES.body(LEASE_NAME, hub_namespace, spec={}))
    status = {"conditions": merged([], condition(ACCEPTED, True, "Accepted", ""))}
    body = CLUSTERS.body(hub_namespace, spec={"leaseDurationSeconds": 1}, status=status)
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        clusters, results = Informer(client, CLUSTERS), []
        clusters.store(hub_namespace, CLUSTERS.decode(msgspec.json.encode(body)))
        heartbeat = Heartbeat(clusters, hub_namespace, results.append)
        task = background.start(heartbeat.run())
        await eventually(lambda: True in results)
        results.clear()
        gateway.passed.clear()
        yield SimpleNamespace(heartbeat=heartbeat, gateway=gateway, results=results, lease=lease)
        await background.stop(task)


async def test_the_first_heartbeat_after_an_outage_is_one_request(running):
    running.gateway.fails = lambda: "before"
    await eventually(lambda: False in running.results)
    running.results.clear()
    running.gateway.fails = lambda: None
    await eventually(lambda: True in running.results)
    assert {method for method, _ in running.gateway.passed} == {"PUT"}


async def test_a_modified_lease_is_read_again_and_keeps_the_change(running, hub, hub_namespace):
    await hub.patch(LEASES, LEASE_NAME, hub_namespace, {"metadata": {"labels": {"team": "a"}}})
    running.results.clear()
    await eventually(lambda: len(running.results) > 1)
    assert all(running.results)
    assert (await hub.get(LEASES, LEASE_NAME, hub_namespace)).metadata.labels == {"team": "a"}


async def test_a_deleted_lease_is_not_recreated_but_renewed_once_it_is_back(running, hub, hub_namespace):
    await hub.delete(LEASES, running.lease)
    await eventually(lambda: isinstance(running.heartbeat.error, NotFound))
    await hub.create(LEASES, LEASES.body(LEASE_NAME, hub_namespace, spec={}))
    await eventually(lambda: running.heartbeat.error is None)
    assert (await hub.get(LEASES, LEASE_NAME, hub_namespace)).spec.renew_time
