"""The dashboard's HTTP server: static files, a stream of rendered pages, and actions."""

import asyncio
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePath

import msgspec
from aiohttp import web

from muster import clock
from muster.api.cluster import CLUSTERS
from muster.dashboard import pages
from muster.dashboard.actions import Action, perform
from muster.dashboard.auth import add_security_headers, auth_middleware
from muster.dashboard.page_session import PageSession
from muster.dashboard.store import HubStore
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.runtime.tasks import pause

LOOPBACK = "127.0.0.1"
MIN_GAP_SECONDS = 0.25
MAX_GAP_SECONDS = 5
# The gap after a render, as a multiple of its CPU time. So an open page takes a tenth of a core at most.
GAP_FACTOR = 9
IDLE_SECONDS = 10
MAX_ACTION_BYTES = 4096
_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Dashboard:
    def __init__(self, client: Client, namespace: str = "") -> None:
        self.store = HubStore(client, namespace)
        self._token = secrets.token_urlsafe(24)
        self._assets = {asset.name: asset.read_bytes() for asset in (files(__package__) / "static").iterdir()}

    async def run(self, port: int, announce: Callable[[str], None]) -> None:
        """Calls `announce` with the address once it answers. Port 0 is any free one."""
        with suppress(Forbidden):  # Fails at once on a wrong kubeconfig, but not for lack of rights.
            await self.store.client.version(CLUSTERS)
        app = web.Application(middlewares=[auth_middleware(self._token)], client_max_size=MAX_ACTION_BYTES)
        app.on_response_prepare.append(add_security_headers)
        app.router.add_get("/", self._serve_asset)
        app.router.add_get("/static/{name}", self._serve_asset, name="asset")
        app.router.add_get("/api/page", self._stream_page, allow_head=False)
        app.router.add_post("/api/actions", self._perform_action)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
        with _listen(port) as listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={self._token}")
                await self.store.run()
            finally:
                await runner.cleanup()

    async def _serve_asset(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._assets:
            raise web.HTTPNotFound
        return web.Response(
            body=self._assets[name], content_type=_CONTENT_TYPES[PurePath(name).suffix], charset="utf-8"
        )

    async def _stream_page(self, request: web.Request) -> web.StreamResponse:
        """Streams the page as one line of JSON each time that it changes."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        sent = b""
        with suppress(ConnectionError):
            async with PageSession(self.store, request.query.get("at", "")) as session:
                while True:
                    began = time.process_time()
                    line = msgspec.json.encode(await pages.render(session)) + b"\n"
                    gap = GAP_FACTOR * (time.process_time() - began)
                    if line != sent:
                        await response.write(sent := line)
                    await clock.sleep(min(max(MIN_GAP_SECONDS, gap), MAX_GAP_SECONDS))
                    await pause(session.changed, IDLE_SECONDS)
        return response

    async def _perform_action(self, request: web.Request) -> web.Response:
        try:
            action = msgspec.json.decode(await request.read(), type=Action)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"Invalid action: {error}") from None
        try:
            # Closing the tab must not leave a cluster accepted and its agent not approved.
            return web.Response(text=await asyncio.shield(perform(self.store.client, action)))
        except MusterError as error:
            return web.Response(text=str(error), status=403 if isinstance(error, Forbidden) else 409)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise MusterError(f"cannot listen on {LOOPBACK}:{port}: {cause}; choose another --port") from None
