"""Proxies on loopback that stand between a client and a real API server, and can misbehave."""

import asyncio
import base64
import ssl
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from muster.kube.credentials import Credentials
from muster.local.ports import free_port

EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired","message":"too old"}}\n'
ETCD_GONE = {"kind": "Status", "code": 500, "message": "rpc error: code = Unavailable desc = EOF"}


class TcpProxy:
    """Relays bytes to `target`, a server's URL. Use with `async with`, and connect to `url`."""

    def __init__(self, target):
        self.target = target
        self.connections = 0
        self.delay = 0  # Seconds, for each chunk.
        self.black_hole = False  # While set, new connections are silent too.
        self._links = {}
        self._silent = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._links.values(), return_exceptions=True)

    def route(self, connection):
        return replace(connection, server=self.url)

    def go_silent(self):
        """Existing connections stay open but carry no more data. New ones work."""
        self._silent |= self._links.keys()

    def cut(self):
        for writer in self._links:
            writer.transport.abort()

    async def admit(self, reader, writer):
        return True

    async def _serve(self, reader, writer):
        self.connections += 1
        self._links[writer] = asyncio.current_task()
        if self.black_hole:
            self._silent.add(writer)
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                if await self.admit(reader, writer):
                    await self._relay(reader, writer)
        finally:
            writer.close()
            del self._links[writer]
            self._silent.discard(writer)

    async def _relay(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    if self.delay:
                        await asyncio.sleep(self.delay)
                    if writer not in self._silent and not sink.is_closing():
                        sink.write(data)
            if sink is not writer or writer not in self._silent:
                sink.close()

        target = urlsplit(self.target)
        far_reader, far_writer = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class ConnectProxy(TcpProxy):
    """An HTTP proxy that tunnels to `target` only, for clients that send `login` as user:password."""

    def __init__(self, target, login):
        super().__init__(target)
        self._login = base64.b64encode(login.encode())
        self.requests = []

    async def admit(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.requests.append(head.decode().rpartition(" HTTP/1.1")[0])
        known = b"Basic " + self._login + b"\r\n" in head
        writer.write(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if known else b"407 Denied\r\nContent-Length: 0"))
        return known


class Gateway:
    """Terminates TLS and forwards to a plane as its administrator, or answers 429 if `throttles(request)`."""

    def __init__(self, plane):
        self._plane = plane
        self.throttles = lambda request: False
        self.throttled = 0
        self.retry_after, self.throttle_status = "0", 429
        self.fails = lambda: None  # "before" or "after" forwarding, for a 500 as when etcd is unreachable.
        self.passed = []
        self._watches = set()
        self.port = free_port()
        self.connection = replace(plane.connection, server=f"https://127.0.0.1:{self.port}")

    async def __aenter__(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self._plane.certificates.issue("gateway", ["127.0.0.1"]))
        upstream = (await Credentials(self._plane.connection).current()).tls
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=upstream, limit=0))
        self._runner = web.ServerRunner(
            web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def expire_watches(self):
        """Ends each open watch with 410 Expired, as a server does after compaction."""
        while self._watches:
            self._watches.pop().close()

    async def _forward(self, request):
        try:
            return await self._relay(request)
        except (
            aiohttp.ClientError,
            OSError,
        ):  # The server is down, so the client must see a broken connection.
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)

    async def _relay(self, request):
        if self.throttles(request):
            self.throttled += 1
            return web.Response(
                status=self.throttle_status,
                text="Too many requests",
                headers={"Retry-After": self.retry_after},
            )
        if (fails := self.fails()) == "before":
            return web.json_response(ETCD_GONE, status=500)
        self.passed.append((request.method, dict(request.query)))
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        url = self._plane.connection.server + request.raw_path
        async with self._session.request(
            request.method, url, headers=headers, data=await request.read()
        ) as upstream_response:
            if fails:
                return web.json_response(ETCD_GONE, status=500)
            response = web.StreamResponse(status=upstream_response.status)
            await response.prepare(request)
            if "watch" in request.query and upstream_response.status == 200:
                await self._relay_watch(upstream_response, response)
            else:
                await response.write(await upstream_response.read())
            return response

    async def _relay_watch(self, upstream_response, response):
        self._watches.add(upstream_response)
        unfinished = b""
        try:
            async for chunk in upstream_response.content.iter_any():
                lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                await response.write(lines + newline)
        except aiohttp.ClientError:
            if upstream_response in self._watches:
                raise
            await response.write(EXPIRED)
        finally:
            self._watches.discard(upstream_response)
