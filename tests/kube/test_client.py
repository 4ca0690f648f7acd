import asyncio
import logging
from dataclasses import replace

import pytest

from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.conditions import condition, merged
from muster.api.meta import Object
from muster.api.work import WORKS
from muster.kube import client as client_module
from muster.kube import server_warnings
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
    StorageFull,
    Unreadable,
    api_error,
)
from muster.kube.transport import retry_after_seconds
from muster.runtime.informer import Informer
from muster.runtime.tasks import gather_all
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.proxy import ConnectProxy, Gateway, TcpProxy
from tests.support.waiting import eventually, unique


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


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_obeyed(hub_plane, clock, status):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        asked_at = []
        gateway.retry_after, gateway.throttle_status = "100", status
        gateway.throttles = lambda _: asked_at.append(clock.monotonic()) or len(asked_at) == 1
        request = asyncio.create_task(client.get_json("/version"))
        await clock.advance_until(request.done, 10)
        assert request.result()["major"] == "1"
        assert asked_at[1] - asked_at[0] >= 100


async def test_a_write_is_not_repeated_after_a_503(hub_plane, hub_namespace):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        gateway.retry_after, gateway.throttle_status, gateway.throttles = "7", 503, lambda _: True
        with pytest.raises(ApiError) as raised:
            await client.create(CONFIG_MAPS, config_map("a", hub_namespace))
        assert (gateway.throttled, raised.value.retry_after) == (1, 7)


async def test_a_wait_that_is_too_long_for_one_request_is_made_by_the_watch(
    hub_plane, hub_namespace, background, clock
):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        asked_at, gateway.retry_after = [], "900"
        gateway.throttles = lambda _: asked_at.append(clock.monotonic()) or len(asked_at) == 1
        informer = Informer(client, CONFIG_MAPS, hub_namespace)
        task = background.start(informer.run())
        await eventually(lambda: informer.error)
        await clock.advance_until(informer.synced.is_set, 100)
        assert asked_at[1] - asked_at[0] >= 900
        await background.stop(task)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        ("0", 0),
        ("9" * 5000, 3600),
        ("Wed, 21 Oct 2015 07:28:45 GMT", 45),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
        ("Wed, 21 Oct 99999999999 07:00:00 GMT", None),
        *((text, None) for text in ("", "-1", "soon", "²")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(text, seconds):
    assert retry_after_seconds({"Retry-After": text, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}) == seconds


async def test_a_command_shows_each_of_many_warnings_once(hub, hub_namespace, capsys, monkeypatch):
    monkeypatch.setattr(server_warnings, "_shown", {})
    body = work("a", hub_namespace, [config_map("a", "b")]) | {f"x{number}": 1 for number in range(150)}
    with monkeypatch.context() as as_a_command:
        as_a_command.setattr(logging.root, "handlers", [])
        for _ in range(2):
            await hub.create(WORKS, body, dryRun="All")
    lines = capsys.readouterr().err.splitlines()
    assert len(set(lines)) == len(lines) > 128
    assert 'Warning: unknown field "x7"' in lines


async def test_a_service_logs_warnings_but_not_those_that_could_quote_a_secret(hub, hub_namespace, caplog):
    field, secret = unique("field"), unique("secret")
    await hub.create(CONFIG_MAPS, config_map("a", hub_namespace) | {field: 1})
    await hub.create(SECRETS, SECRETS.body("a", hub_namespace) | {secret: 1})
    shown, withheld = (record.fields for record in caplog.records if record.msg == "the API server warns")
    assert shown["warning"] == f'unknown field "{field}"'
    assert withheld["path"] == SECRETS.path(None, hub_namespace)
    assert secret not in str(withheld)


def test_warnings_are_unquoted_and_cannot_control_the_terminal(capsys, monkeypatch):
    headers = [r'299 - "a \"b\", c", 299 proxy:1 "d"', '110 - "Response is Stale"', "junk", '299 - "\x1b[2J"']
    with monkeypatch.context() as as_a_command:
        as_a_command.setattr(logging.root, "handlers", [])
        server_warnings.show(unique("server"), "/", headers)
    assert capsys.readouterr().err.splitlines() == ['Warning: a "b", c', "Warning: d", r"Warning: \x1b[2J"]


async def test_writes_and_watches_go_through_the_proxy_of_the_environment(
    hub, hub_plane, hub_namespace, background, monkeypatch
):
    remote = replace(hub_plane.connection, server="https://hub.test:6443", tls_server_name="localhost")
    async with ConnectProxy(hub.server, "me:word") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:word@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "other.test")
        async with Client(remote) as client:
            informer = Informer(client, CONFIG_MAPS, hub_namespace)
            task = background.start(informer.run())
            await eventually(lambda: informer.unbroken_since)
            made = await client.create(CONFIG_MAPS, config_map("a", hub_namespace))
            await eventually(lambda: informer.get(made.key))
            await background.stop(task)
        assert set(proxy.requests) == {"CONNECT hub.test:6443"}


@pytest.mark.parametrize(
    ("code", "message", "is_full"),
    [
        (500, "etcdserver: mvcc: database space exceeded", True),
        (500, "etcdserver: request timed out", False),
        (403, "denied: etcdserver: mvcc: database space exceeded", False),
    ],
)
def test_a_full_etcd_is_an_error_of_its_own(code, message, is_full):
    error = api_error(code, b'{"message": "%s"}' % message.encode())
    assert (isinstance(error, StorageFull), "quota" in str(error)) == (is_full, is_full)
