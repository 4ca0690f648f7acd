import pytest

from muster.api.builtin import CRDS
from muster.api.crd import Definition
from muster.api.meta import Object, Resource
from muster.kube.client import Client
from muster.kube.discovery import Discovery, UnknownKind
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS
from tests.support.proxy import Gateway
from tests.support.waiting import eventually, unique


async def test_a_known_kind_costs_one_request_for_its_group_version(hub_plane):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        discovery = Discovery(client)
        assert await discovery.resolve("v1", "ConfigMap") == CONFIG_MAPS
        assert not (await discovery.resolve("v1", "Namespace")).namespaced
        assert len(gateway.passed) == 1


async def test_a_kind_is_found_exactly_while_it_is_served(hub):
    discovery, things = Discovery(hub), Resource(f"{unique('g')}.test", "v2", "things", "Thing", Object)
    with pytest.raises(UnknownKind, match="is its CRD installed"):
        await discovery.resolve(things.api_version, "Thing")
    crd = await hub.create(CRDS, Definition([things]).manifest())
    assert (await eventually(lambda: discovery.resolve(things.api_version, "Thing"))).plural == "things"
    assert (await eventually(lambda: discovery.current(things.group, "things"))).version == "v2"
    await hub.delete(CRDS, crd)

    async def unserved():
        return await discovery.current(things.group, "things") is None

    await eventually(unserved)


async def test_names_as_kubectl_accepts_them(hub):
    discovery = Discovery(hub)
    for word in ("Deployment", "deploy", "deployments.apps", "deployments.v1.apps"):
        assert await discovery.named(word) == DEPLOYMENTS
    assert (await discovery.named("events")).group == ""
    assert (await discovery.named("events.events")).group == "events.k8s.io"
    with pytest.raises(UnknownKind):
        await discovery.named("deployments.batch")
