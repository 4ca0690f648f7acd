"""The gateway process: one TLS port for users, agents and the other replicas."""

import asyncio
import re
from urllib.parse import urlsplit

from aiohttp import web

from muster.api import gateway
from muster.api.builtin import SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Document
from muster.gateway.access import Access
from muster.gateway.audit import AuditLog
from muster.gateway.limits import Limits
from muster.gateway.peers import PEER_PATH, Peers
from muster.gateway.proxy import Proxy, failure
from muster.gateway.reviews import Refusal
from muster.gateway.settings import GatewaySettings
from muster.gateway.shells import NodeShells
from muster.gateway.tls import GatewayKeys, ServerTls, load_keys
from muster.gateway.tunnel_status import TunnelStatus
from muster.gateway.tunnels import AgentTunnels
from muster.install.gateway import CLIENT_CA
from muster.install.hub_setup import require_hub
from muster.install.objects import CONFIG_MAPS
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.kube.kubeconfig import Connection, https_url
from muster.runtime import logs
from muster.runtime.health import serve_runner
from muster.runtime.manager import Manager
from muster.runtime.process import raise_file_limit, retry_until_ready
from muster.runtime.tasks import race
from muster.tunnel.streams import Tunnel

_FOR_CLUSTER = re.compile(r"(?:/teams/([a-z0-9-]{1,63}))?/clusters/([a-z0-9-]{1,63})(/.*)")
_FOR_SHELL = re.compile(gateway.shell_path("([a-z0-9-]{1,63})"))


class Gateway:
    def __init__(self, connection: Connection, settings: GatewaySettings) -> None:
        self._connection, self._settings = connection, settings
        self._audit, self._is_serving = AuditLog(settings.audit_log), False

    def problems(self) -> list[str]:
        return [] if self._is_serving else ["the hub's API server has not answered yet"]

    async def run(self) -> None:
        raise_file_limit()
        async with Client(self._connection) as client:
            await retry_until_ready(lambda: require_hub(client))
            while True:
                await self._run_with(client, await retry_until_ready(lambda: load_keys(client)))

    async def _run_with(self, client: Client, keys: GatewayKeys) -> None:
        """Returns when the keys are replaced."""
        settings, hub, replaced = self._settings, Manager(client, quick_lists=True), asyncio.Event()
        tls = ServerTls(keys.authority, [urlsplit(url).hostname or "" for url in settings.urls])
        access = Access(hub)
        tunnels = AgentTunnels(access)
        peers = Peers(hub, tunnels, keys, https_url(*(settings.peer_address or settings.address)))

        def route(cluster: str) -> Tunnel | None:
            return tunnels.get(cluster) or peers.get(cluster)

        def trust(_: object, new: Document | None) -> None:
            tls.trust(new.json().get("data", {}).get("client-ca-file", "") if new else "")

        limits, status = Limits(settings), TunnelStatus(hub, route)
        proxy, shells = (
            Proxy(access, limits, self._audit, route),
            NodeShells(client, access, limits, self._audit),
        )
        peers.on_change = status.queue.add
        tunnels.listeners.append(lambda cluster, _: status.queue.add(cluster))
        hub.informers.of(CONFIG_MAPS, CLIENT_CA[1], name=CLIENT_CA[0]).listen(trust)
        hub.informers.of(SECRETS, HUB_NAMESPACE, name=gateway.NAME).listen(
            lambda _, new: (
                None if new and new.data.get("ca.crt") == keys.authority.certificate else replaced.set()
            )
        )

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            if found := _FOR_CLUSTER.fullmatch(request.raw_path):
                return await proxy.serve(request, *found.groups(""))
            if found := _FOR_SHELL.fullmatch(request.raw_path):
                return await shells.serve(request, found[1])
            try:
                if accept := {gateway.TUNNEL_PATH: tunnels.accept, PEER_PATH: peers.accept}.get(request.path):
                    return await accept(request)
                return failure(
                    404, "this is Muster's gateway; `muster kubeconfig CLUSTER` gives a cluster's address"
                )
            except (Refusal, KubeError) as error:
                return (
                    failure(error.status, str(error))
                    if isinstance(error, Refusal)
                    else failure(503, "the hub does not answer")
                )

        async def serve() -> None:
            for informer in hub.informers.all():
                await informer.synced.wait()
            server = web.Server(handle, access_log=None, handler_cancellation=True, auto_decompress=False)
            runner = web.ServerRunner(server, shutdown_timeout=0.2)
            await serve_runner(
                runner, *settings.address, tls.context, lambda: self._announce(client, keys, peers)
            )

        try:
            await race(hub.run([status]), serve(), replaced.wait())
        finally:
            self._is_serving = False

    async def _announce(self, client: Client, keys: GatewayKeys, peers: Peers) -> None:
        address = gateway.GatewayAddress(" ".join(self._settings.urls), keys.authority.certificate.decode())
        body = gateway.PUBLISHED.body(gateway.NAME, HUB_NAMESPACE, data=address)
        await retry_until_ready(lambda: client.apply(gateway.PUBLISHED, body))
        self._is_serving = True
        logs.info("gateway is running", urls=self._settings.urls)
        await peers.run()
