"""The dashboard's HTTP server: static files, a stream of rendered pages, and actions."""

import asyncio
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from aiohttp import web

from muster import clock
from muster.admin.teams.transport import TeamTransport
from muster.api.cluster import CLUSTERS
from muster.dashboard import pages
from muster.dashboard.actions import Action, perform
from muster.dashboard.auth import add_security_headers, auth_middleware
from muster.dashboard.hub_probe import HubProbe
from muster.dashboard.page_session import PageSession
from muster.dashboard.store import HubStore
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.runtime.tasks import pause, race

LOOPBACK = "127.0.0.1"
MIN_GAP_SECONDS = 0.25
MAX_GAP_SECONDS = 5
# The gap after a render, as a multiple of its CPU time. So an open page takes a tenth of a core at most.
GAP_FACTOR = 9
IDLE_SECONDS = 10
MAX_ACTION_BYTES = 4096
_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Viewer(NamedTuple):
    store: HubStore
    has_left: Callable[[], bool] | None = None  # For one who has logged in.


ViewerOf = Callable[[web.Request], AbstractAsyncContextManager[Viewer]]


class Dashboard:
    """For one person on this machine."""

    def __init__(self, client: Client, namespace: str = "") -> None:
        self._probe = HubProbe(
            client.transport.direct if isinstance(client.transport, TeamTransport) else client
        )
        self.store = HubStore(client, self._probe, namespace)
        self._token = secrets.token_urlsafe(24)

    async def run(self, port: int, announce: Callable[[str], None]) -> None:
        """Calls `announce` with the address once it answers. Port 0 is any free one."""
        with suppress(Forbidden):  # Fails at once on a wrong kubeconfig, but not for lack of rights.
            await self.store.client.version(CLUSTERS)
        app = new_application(lambda _: nullcontext(Viewer(self.store)))
        app.middlewares.append(auth_middleware(self._token))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
        with _listen(port) as listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={self._token}")
                await race(self.store.run(), self._probe.run())
            finally:
                await runner.cleanup()


def new_application(viewer_of: ViewerOf) -> web.Application:
    """The caller adds the middleware that says who may use it."""
    assets = {asset.name: asset.read_bytes() for asset in (files(__package__) / "static").iterdir()}

    async def serve_asset(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in assets:
            raise web.HTTPNotFound
        return web.Response(
            body=assets[name], content_type=_CONTENT_TYPES[PurePath(name).suffix], charset="utf-8"
        )

    async def stream_page(request: web.Request) -> web.StreamResponse:
        try:
            async with viewer_of(request) as viewer:
                return await _stream_page(request, viewer)
        except MusterError as error:
            return web.Response(status=503, text=f"The fleet cannot be shown: {error}.")

    async def perform_action(request: web.Request) -> web.Response:
        try:
            action = msgspec.json.decode(await request.read(), type=Action)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"Invalid action: {error}") from None
        try:
            async with viewer_of(request) as viewer:
                # Closing the tab must not leave a cluster accepted and its agent not approved.
                return web.Response(text=await asyncio.shield(perform(viewer.store.client, action)))
        except MusterError as error:
            return web.Response(text=str(error), status=403 if isinstance(error, Forbidden) else 409)

    app = web.Application(client_max_size=MAX_ACTION_BYTES)
    app.on_response_prepare.append(add_security_headers)
    app.router.add_get("/", serve_asset)
    app.router.add_get("/static/{name}", serve_asset, name="asset")
    app.router.add_get("/api/page", stream_page, allow_head=False)
    app.router.add_post("/api/actions", perform_action)
    return app


async def _stream_page(request: web.Request, viewer: Viewer) -> web.StreamResponse:
    """Streams the page as one line of JSON each time that it changes."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"})
    await response.prepare(request)
    sent = b""
    with suppress(ConnectionError):
        async with PageSession(viewer.store, request.query.get("at", "")) as session:
            while not (viewer.has_left and viewer.has_left()):
                began = time.process_time()
                line = (
                    msgspec.json.encode(await pages.render(session) | {"shared": bool(viewer.has_left)})
                    + b"\n"
                )
                gap = GAP_FACTOR * (time.process_time() - began)
                # An empty line keeps a load balancer from cutting the stream.
                await response.write(line if line != sent else b"\n" * bool(viewer.has_left))
                sent = line
                await clock.sleep(min(max(MIN_GAP_SECONDS, gap), MAX_GAP_SECONDS))
                await pause(session.changed, IDLE_SECONDS)
    return response


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise MusterError(f"cannot listen on {LOOPBACK}:{port}: {cause}; choose another --port") from None
