"""Serves /healthz, /readyz and /metrics."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from muster.errors import MusterError


async def serve(host: str, port: int, problems: Callable[[], list[str]]) -> None:
    """Serves until cancelled. Liveness never depends on an API server: restarting this process would not fix one."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        reported = problems()
        return web.Response(text="\n".join(reported or ["ok"]) + "\n", status=503 if reported else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    await serve_app(app, host, port)


async def serve_app(app: web.Application, host: str, port: int) -> None:
    await serve_runner(web.AppRunner(app, access_log=None, shutdown_timeout=1), host, port)


async def serve_runner(
    runner: web.BaseRunner,
    host: str,
    port: int,
    tls: ssl.SSLContext | None = None,
    meanwhile: Callable[[], Awaitable[None]] = asyncio.Future,
) -> None:
    """Listens for as long as `meanwhile` runs."""
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise MusterError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        await meanwhile()
    finally:
        await runner.cleanup()
