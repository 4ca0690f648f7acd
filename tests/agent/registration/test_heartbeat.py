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
async def beating(hub, hub_plane, hub_namespace, background):
    """A heartbeat that has succeeded once. `results` has what it has reported since."""
    lease = await hub.create(LEASES, LEASES.body(LEASE_NAME, hub_namespace, spec={}))
    status = {"conditions": merged([], condition(ACCEPTED, True, "Accepted", ""))}
    body = CLUSTERS.body(hub_namespace, spec={"leaseDurationSeconds": 1}, status=status)
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        own, results = Informer(client, CLUSTERS), []
        own.store(hub_namespace, CLUSTERS.decode(msgspec.json.encode(body)))
        heartbeat = Heartbeat(own, hub_namespace, results.append)
        task = background.start(heartbeat.run())
        await eventually(lambda: True in results)
        results.clear()
        gateway.passed.clear()
        yield SimpleNamespace(heartbeat=heartbeat, gateway=gateway, results=results, lease=lease)
        await background.stop(task)


async def test_the_first_heartbeat_after_an_outage_is_one_request(beating):
    beating.gateway.fails = lambda: "before"
    await eventually(lambda: False in beating.results)
    beating.results.clear()
    beating.gateway.fails = lambda: None
    await eventually(lambda: True in beating.results)
    assert {method for method, _ in beating.gateway.passed} == {"PUT"}


async def test_a_lease_that_another_wrote_is_read_again_and_keeps_the_change(beating, hub, hub_namespace):
    await hub.patch(LEASES, LEASE_NAME, hub_namespace, {"metadata": {"labels": {"team": "a"}}})
    beating.results.clear()
    await eventually(lambda: len(beating.results) > 1)
    assert all(beating.results)
    assert (await hub.get(LEASES, LEASE_NAME, hub_namespace)).metadata.labels == {"team": "a"}


async def test_a_deleted_lease_is_left_to_the_hub_and_renewed_once_it_is_back(beating, hub, hub_namespace):
    await hub.delete(LEASES, beating.lease)
    await eventually(lambda: isinstance(beating.heartbeat.error, NotFound))
    await hub.create(LEASES, LEASES.body(LEASE_NAME, hub_namespace, spec={}))
    await eventually(lambda: beating.heartbeat.error is None)
    assert (await hub.get(LEASES, LEASE_NAME, hub_namespace)).spec.renew_time
