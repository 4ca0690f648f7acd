import pytest

from muster.api.builtin import NAMESPACES
from muster.api.conditions import condition, merged
from muster.api.meta import Object
from muster.api.work import WORKS
from muster.kube import client as client_module
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
    Unreadable,
    api_error,
)
from muster.runtime.tasks import gather_all
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.proxy import Gateway, TcpProxy


async def test_a_list_is_consistent_across_pages(hub, hub_namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    await gather_all(*(hub.create(CONFIG_MAPS, config_map(name, hub_namespace)) for name in "abcde"))
    names = []
    async for page in hub.pages(CONFIG_MAPS, hub_namespace):
        names.append("".join(CONFIG_MAPS.decode(text).name for text in page.texts()))
        await hub.apply(CONFIG_MAPS, config_map("late", hub_namespace))
    assert names == ["ab", "cd", "e"]
    found = await hub.list(CONFIG_MAPS.seen_as(Object), hub_namespace, fields="metadata.name!=late")
    assert [obj.name for obj in found] == list("abcde")
    assert await hub.list(CONFIG_MAPS, hub_namespace, labels="app in (x, y)") == []


async def test_a_stale_object_can_neither_change_nor_delete_its_successor(hub, hub_namespace):
    for resource, body in [
        (CONFIG_MAPS, config_map("a", hub_namespace)),
        (WORKS, work("a", hub_namespace, [config_map("a", "b")])),
    ]:
        label = {"metadata": {"labels": {"a": "b"}}}
        stale = await hub.create(resource, body)
        current = await hub.update(resource, stale, label)
        with pytest.raises(Conflict):
            await hub.update(resource, stale, label)
        with pytest.raises(Conflict):
            await hub.delete(resource, stale, unchanged=True)
        assert await hub.delete(resource, current) is None
        assert await hub.delete(resource, current) is None
        successor = await hub.create(resource, body)
        with pytest.raises(Conflict):
            await hub.update(resource, current, label)
        assert await hub.delete(resource, current) is None
        assert (await hub.get(resource, "a", hub_namespace)).metadata == successor.metadata


async def test_a_status_is_written_only_if_it_differs(hub, hub_namespace):
    made = await hub.create(WORKS, work("a", hub_namespace, [config_map("a", "b")]))
    status = type(made.status)(conditions=merged([], condition("Applied", True, "Done", "")))
    written = await hub.update_status(WORKS, made, status)
    assert written.status == status
    assert await hub.update_status(WORKS, written, status) is written


@pytest.mark.parametrize(
    "text", ["é😀\t\n\x1b", "a\x7fb", "a \x85 b\x9f", "a \u2028 b", "\ufeff\ufffe\uffff"]
)
async def test_apply_keeps_every_character(hub, hub_namespace, text):
    applied = await hub.apply(CONFIG_MAPS, config_map("a", hub_namespace, key=text))
    assert applied.json()["data"] == {"key": text}


async def test_api_errors_have_their_own_classes(hub, hub_plane, hub_namespace):
    assert await hub.find(CONFIG_MAPS, "absent", hub_namespace) is None
    with pytest.raises(NotFound, match="404"):
        await hub.get_json("/apis/absent.test/v1")
    with pytest.raises(Invalid) as raised:
        await hub.create(CONFIG_MAPS, config_map("Not_A_Name", hub_namespace))
    assert raised.value.reason == "Invalid"
    assert raised.value.caused_by("FieldValueInvalid")
    async with Client(hub_plane.connection_as("nobody")) as client:
        with pytest.raises(Forbidden, match="nobody"):
            await client.list(NAMESPACES)


async def test_an_object_that_does_not_fit_its_model_is_a_known_error(hub, hub_namespace):
    class Counted(Object):
        data: dict[str, int]

    await hub.create(CONFIG_MAPS, config_map("a", hub_namespace))
    with pytest.raises(Unreadable, match="ConfigMap"):
        await hub.get(CONFIG_MAPS.seen_as(Counted), "a", hub_namespace)


async def test_a_throttled_write_is_sent_again_a_limited_number_of_times(hub_plane, hub_namespace):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        gateway.throttles = lambda _: gateway.throttled < 3
        assert (await client.create(CONFIG_MAPS, config_map("a", hub_namespace))).name == "a"
        gateway.throttles = lambda _: True
        with pytest.raises(ApiError, match="429"):
            await client.list(NAMESPACES)


async def test_a_write_is_not_sent_if_the_guard_starts_to_fail_while_connecting(
    hub, hub_plane, hub_namespace
):
    async with TcpProxy(hub.server) as proxy, Client(proxy.route(hub_plane.connection)) as client:

        def guard():
            if proxy.connections:
                raise KubeError("too late")

        client.transport.write_guard = guard
        with pytest.raises(KubeError, match="too late"):
            await client.create(CONFIG_MAPS, config_map("a", hub_namespace))
        assert await client.list(CONFIG_MAPS, hub_namespace) == []


@pytest.mark.parametrize(("groups", "expected"), [(["system:masters"], True), ([], False)])
async def test_access_reviews(hub, groups, expected):
    assert (
        await subject_is_allowed(hub, {"user": "jo", "groups": groups}, verb="get", resource="secrets")
        is expected
    )


@pytest.mark.parametrize(
    "body", [b"<html>\n down </html>", b"", b"[]", b'{"details": "down", "reason": ["x"]}', b"\xff"]
)
def test_any_response_of_a_gateway_becomes_an_error(body):
    error = api_error(502, body)
    assert "502" in str(error)
    assert error.reason == ""
    assert not error.caused_by("anything")
