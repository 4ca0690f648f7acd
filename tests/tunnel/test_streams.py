import asyncio
import random
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from muster.kube.access import attributes_of_request
from muster.tunnel.messages import BadRequest, Request, Response, read_response, request_headers
from muster.tunnel.relay import relay
from muster.tunnel.streams import FRAME_BYTES, WINDOW_BYTES, Frame, StreamReset, Tunnel
from tests.support.waiting import eventually


@asynccontextmanager
async def tunnel_to(serve, **options):
    async def accept(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await Tunnel(socket, serve, **options).run()
        return socket

    async with (
        RawTestServer(accept) as server,
        aiohttp.ClientSession() as session,
        session.ws_connect(server.make_url("/")) as socket,
    ):
        tunnel = Tunnel(socket)
        running = asyncio.create_task(tunnel.run())
        yield tunnel
    await running


async def echo(stream, _):
    async for data in stream.chunks():
        await stream.write(data)
    await stream.write(b"", last=True)


async def round_trip(tunnel, data):
    async with await tunnel.open(b"") as stream:
        sending = asyncio.create_task(stream.write(data, last=True))
        received = b"".join([chunk async for chunk in stream.chunks()])
        await sending
        return received


async def test_a_relay_delivers_what_was_sent_before_the_other_end_closed():
    payload, (near, far) = bytes(WINDOW_BYTES // 2), socket.socketpair()

    async def send_and_close(stream, _):
        await stream.write(payload, last=True)

    async with tunnel_to(send_and_close) as tunnel, await tunnel.open(b"") as stream:
        closed = asyncio.Event()
        stream.on_reset = closed.set
        await closed.wait()
        reader, writer = await asyncio.open_connection(sock=far)
        own_reader, own_writer = await asyncio.open_connection(sock=near)
        own_reader.feed_data(b"a ping, which can no longer be passed on")
        relaying = asyncio.create_task(relay(stream, stream.chunks(), own_reader, own_writer))
        relaying.add_done_callback(lambda _: own_writer.close())
        assert await reader.readexactly(len(payload)) == payload
        writer.close()
        await relaying


async def test_streams_arrive_whole_beside_one_that_is_not_read():
    generator = random.Random(1)
    payloads = [
        generator.randbytes(size) for size in (0, 1, FRAME_BYTES, FRAME_BYTES + 1, 3 * WINDOW_BYTES + 7)
    ]
    async with tunnel_to(echo) as tunnel:
        stalled = await tunnel.open(b"")
        stuck = asyncio.create_task(stalled.write(bytes(8 * WINDOW_BYTES)))
        assert await asyncio.gather(*(round_trip(tunnel, data) for data in payloads)) == payloads
        assert (stuck.done(), list(tunnel.streams.values())) == (False, [stalled])
    with pytest.raises(StreamReset):
        await stuck


async def test_a_reset_cancels_the_server_and_frees_its_place():
    ended = []

    async def hang(stream, request):
        try:
            await stream.write(b"begun")
            await asyncio.Future()
        finally:
            ended.append(request)

    async with tunnel_to(hang, max_streams=1) as tunnel:
        async with await tunnel.open(b"first") as first:
            await first.read()
            with pytest.raises(StreamReset, match="limit"):
                await (await tunnel.open(b"second")).read()
        await eventually(lambda: ended == [b"first"])
        assert await (await tunnel.open(b"third")).read() == b"begun"


async def test_sending_beyond_the_window_ends_the_tunnel():
    async with tunnel_to(lambda *_: asyncio.Future()) as tunnel:
        stream = await tunnel.open(b"")
        for _ in range(WINDOW_BYTES // FRAME_BYTES + 1):
            await tunnel.send(Frame.DATA, 1, bytes(FRAME_BYTES))
        with pytest.raises(StreamReset, match="tunnel has closed"):
            await stream.read()


def test_no_credential_or_identity_goes_in_and_no_redirect_comes_out():
    offers = "v5.channel.k8s.io,base64url.bearer.authorization.k8s.io.c2VjcmV0"
    sent = {"Authorization": "Bearer x", "Cookie": "x", "Impersonate-User": "x", "Accept": "a\r\nb: c"}
    assert request_headers([*sent.items(), ("Sec-WebSocket-Protocol", offers)]) == [
        ("Sec-WebSocket-Protocol", "v5.channel.k8s.io")
    ]
    answer = Response(
        307, [("Location", "https://example.com"), ("Set-Cookie", "x"), ("Etag", "1")]
    ).with_body(b"a\nb")
    assert read_response(answer) == (Response(307, [("Etag", "1")]), b"a\nb")


@pytest.mark.parametrize(
    "change",
    [
        {"target": "/a/%2e%2e/b"},
        {"target": "/a HTTP/1.1"},
        {"user": "a\nb"},
        {"user": ""},
        {"team": "a:b"},
        {"upgrade": "h2c"},
    ],
)
def test_odd_requests_are_refused(change):
    fields = {
        "cluster": "a",
        "user": "b",
        "groups": [],
        "team": "",
        "method": "GET",
        "target": "/api",
        "headers": [],
    }
    Request(**fields).check()
    with pytest.raises(BadRequest):
        Request(**fields | change).check()


@pytest.mark.parametrize(
    ("method", "target", "expected"),
    [
        ("GET", "/api/v1/namespaces/a/pods/b/log?follow=true", "get pods a b log"),
        ("POST", "/api/v1/namespaces/a/pods/b/exec", "create pods a b exec"),
        (
            "GET",
            "/apis/apps/v1/deployments?watch=true&fieldSelector=metadata.name%3Db",
            "watch apps deployments b",
        ),
        ("GET", "/api/v1/namespaces/a", "get namespaces a a"),
        ("GET", "/version", ""),
    ],
)
def test_what_a_request_is_authorized_by(method, target, expected):
    found = attributes_of_request(method, target)
    keys = "verb", "group", "resource", "namespace", "name", "subresource"
    assert " ".join(filter(None, map(found.get, keys))) == expected
