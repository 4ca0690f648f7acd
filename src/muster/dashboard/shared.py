"""The dashboard that a company shares: with TLS, a login, and each user's own rights."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from muster import clock
from muster.dashboard.hub_probe import HubProbe
from muster.dashboard.logins import LOGIN, Logins
from muster.dashboard.oidc import OidcSettings, Provider
from muster.dashboard.server import Viewer, new_application
from muster.dashboard.user_stores import UserStores
from muster.errors import MusterError
from muster.install.gateway import check_url
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.health import serve_runner
from muster.runtime.process import raise_file_limit

RELOAD_SECONDS = 60


@dataclass(frozen=True)
class SharedSettings:
    url: str
    address: tuple[str, int]
    certificates: Path  # A folder with tls.crt and tls.key.
    oidc: OidcSettings

    def __post_init__(self) -> None:
        check_url(self.url)


class SharedDashboard:
    def __init__(self, connection: Connection, settings: SharedSettings) -> None:
        self._connection, self._settings, self._is_serving = connection, settings, False
        self._current, self._tls = self._load_tls(), self._load_tls()
        self._tls.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    def problems(self) -> list[str]:
        return [] if self._is_serving else ["it is not listening yet"]

    async def run(self) -> None:
        raise_file_limit()
        settings = self._settings
        async with Client(self._connection) as own, asyncio.TaskGroup() as tasks:
            tasks.create_task((probe := HubProbe(own)).run())
            stores = UserStores(own, probe, tasks)

            @asynccontextmanager
            async def viewer_of(request: web.Request) -> AsyncIterator[Viewer]:
                login = request[LOGIN]
                async with stores.open(login) as store:
                    yield Viewer(store, lambda: login.has_ended)

            app = new_application(viewer_of)
            app.router.add_post("/api/team", _choose_team)
            Logins(Provider(settings.oidc, f"{settings.url}/callback"), settings.url).add_to(app)
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
            await serve_runner(runner, *settings.address, self._tls, self._renew_certificate)

    async def _renew_certificate(self) -> None:
        self._is_serving = True
        logs.info("dashboard is running", url=self._settings.url)
        while True:
            await clock.sleep(RELOAD_SECONDS)
            try:
                self._current = self._load_tls()
            except MusterError as error:
                logs.failure("keeping the old certificate", error)

    def _load_tls(self) -> ssl.SSLContext:
        context, folder = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._settings.certificates
        try:
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
        except OSError:
            raise MusterError(
                f"{folder} must hold tls.crt and tls.key, a certificate and its key as PEM"
            ) from None
        return context


async def _choose_team(request: web.Request) -> web.Response:
    request[LOGIN].team = (await request.read()).decode(errors="replace")[:63]
    return web.Response()
