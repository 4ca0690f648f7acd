"""Serves the page, streams what it shows, and takes its orders."""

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

from muster.api.cluster import CLUSTERS
from muster.dashboard import pages
from muster.dashboard.guard import add_headers, guard
from muster.dashboard.orders import Order, carry_out
from muster.dashboard.store import Store
from muster.dashboard.visit import Visit
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.runtime.tasks import pause

LOOPBACK = "127.0.0.1"
MIN_GAP_SECONDS = 0.25
MAX_GAP_SECONDS = 5
REST_FACTOR = 9  # A page that takes long to draw is drawn less often, and so takes a tenth of a core at most.
IDLE_SECONDS = 10
MAX_ORDER_BYTES = 4096
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Dashboard:
    def __init__(self, client: Client, namespace: str = "") -> None:
        self.store = Store(client, namespace)
        self._token = secrets.token_urlsafe(24)
        self._assets = {each.name: each.read_bytes() for each in (files(__package__) / "static").iterdir()}

    async def run(self, port: int, announce: Callable[[str], None]) -> None:
        """Calls `announce` with the address once it answers. Port 0 is any free one."""
        with suppress(Forbidden):  # Fails at once on a wrong kubeconfig, but not for lack of rights.
            await self.store.client.version(CLUSTERS)
        app = web.Application(middlewares=[guard(self._token)], client_max_size=MAX_ORDER_BYTES)
        app.on_response_prepare.append(add_headers)
        app.router.add_get("/", self._asset)
        app.router.add_get("/static/{name}", self._asset, name="asset")
        app.router.add_get("/api/page", self._page, allow_head=False)
        app.router.add_post("/api/orders", self._order)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
        with _listen(port) as listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={self._token}")
                await self.store.run()
            finally:
                await runner.cleanup()

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._assets:
            raise web.HTTPNotFound
        return web.Response(
            body=self._assets[name], content_type=_TYPES[PurePath(name).suffix], charset="utf-8"
        )

    async def _page(self, request: web.Request) -> web.StreamResponse:
        """One line of JSON each time that the page looks different."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        sent = b""
        with suppress(ConnectionError):
            async with Visit(self.store, request.query.get("at", "")) as visit:
                while True:
                    began = time.process_time()
                    line = msgspec.json.encode(await pages.draw(visit)) + b"\n"
                    rest = REST_FACTOR * (time.process_time() - began)
                    if line != sent:
                        await response.write(sent := line)
                    await asyncio.sleep(min(max(MIN_GAP_SECONDS, rest), MAX_GAP_SECONDS))
                    await pause(visit.changed, IDLE_SECONDS)
        return response

    async def _order(self, request: web.Request) -> web.Response:
        try:
            order = msgspec.json.decode(await request.read(), type=Order)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"That is no order: {error}") from None
        try:
            # Closing the tab must not leave a cluster accepted and its agent not approved.
            return web.Response(text=await asyncio.shield(carry_out(self.store.client, order)))
        except MusterError as error:
            return web.Response(text=str(error), status=403 if isinstance(error, Forbidden) else 409)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise MusterError(f"cannot listen on {LOOPBACK}:{port}: {cause}; choose another --port") from None
