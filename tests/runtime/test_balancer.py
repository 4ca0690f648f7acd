"""Watches and heartbeats behind a real HAProxy that cuts idle connections."""

import pytest
from prometheus_client import REGISTRY

from muster.api.addon import ADDONS
from muster.api.cluster import AVAILABLE, CLUSTERS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.runtime.informer import Informer
from tests.support.haproxy import balanced
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually, reaches, unique

IDLE_SECONDS = 2


def total(metric):
    samples = (sample for family in REGISTRY.collect() for sample in family.samples)
    # A hub that starts sets up the add-ons' conversion, which makes the server forget their history.
    counted = (sample for sample in samples if sample.labels.get("resource") != ADDONS.full_name)
    return sum(sample.value for sample in counted if sample.name == metric)


async def test_watches_resume_after_idle_cuts_and_then_end_before_them(
    hub, hub_plane, hub_namespace, background, tmp_path
):
    await hub.create(CONFIG_MAPS, config_map("before", hub_namespace))
    with balanced(hub_plane.connection, tmp_path, IDLE_SECONDS) as connection:
        async with Client(connection) as client:
            requests, lines = [], client.transport.lines

            def recorded(path, params, *arguments):
                requests.append(params["timeoutSeconds"])
                return lines(path, params, *arguments)

            client.transport.lines = recorded
            informer = Informer(client, CONFIG_MAPS, hub_namespace)
            task = background.start(informer.run())
            since = await eventually(lambda: informer.unbroken_since)
            before = total("muster_watch_lists_total"), total("muster_watch_failures_total")
            await eventually(lambda: sum(seconds < IDLE_SECONDS for seconds in requests) >= 2)
            assert min(requests[:2]) > IDLE_SECONDS  # So HAProxy is what ended those.
            made = await hub.create(CONFIG_MAPS, config_map("after", hub_namespace))
            await eventually(lambda: informer.get(made.key))
            assert (total("muster_watch_lists_total"), total("muster_watch_failures_total")) == before
            assert informer.unbroken_since == since
            await background.stop(task)


@pytest.mark.slow
async def test_a_dead_cluster_is_noticed_although_its_grace_period_is_longer_than_the_idle_timeout(
    hub, as_hub, background, tmp_path
):
    with balanced(as_hub, tmp_path, IDLE_SECONDS) as connection:
        service = Hub(connection, HubSettings(controllers=("registration",), leader_election=False))
        task = background.start(service.run())
        await eventually(lambda: service._manager and not service.problems())
        lists = total("muster_watch_lists_total")
        spec = {"hubAcceptsClient": True, "leaseDurationSeconds": 1}
        dead = await hub.create(CLUSTERS, CLUSTERS.body(unique("c"), spec=spec))
        await reaches(hub, CLUSTERS, dead.name, "", AVAILABLE, "Unknown", "ManagedClusterLeaseUpdateStopped")
        assert total("muster_watch_lists_total") == lists
        await background.stop(task)
