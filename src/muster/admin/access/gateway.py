"""Finds the hub's gateway, and makes clients and kubeconfigs that reach clusters through it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from aiohttp import ClientWebSocketResponse

from muster.admin.teams.transport import TeamTransport
from muster.api import gateway
from muster.api.cluster import HUB_NAMESPACE, check_label_name
from muster.api.meta import Json
from muster.api.node import name_problem
from muster.api.team import TEAMS
from muster.errors import MusterError, UsageError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.kube.gateway import through_gateway
from muster.kube.kubeconfig import Connection
from muster.kube.transport import Headers, Params, Transport

CONCURRENT_REQUESTS = 64


class _ClusterTransport(Transport):
    """Every cluster shares the connections to the gateway."""

    def __init__(self, shared: Transport, prefix: str) -> None:
        self.connection, self._shared, self._prefix = shared.connection, shared, prefix

    async def request(
        self, method: str, path: str, params: Params, headers: Headers, body: bytes | None = None
    ) -> bytes:
        return await self._shared.request(method, self._prefix + path, params, headers, body)

    def chunks(
        self,
        path: str,
        params: Params,
        headers: Headers,
        silence: float,
        opened: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[bytes, None]:
        return self._shared.chunks(self._prefix + path, params, headers, silence, opened)


class ClusterAccess:
    """As the user of a hub's client, or as the team that it acts for. `namespaces` are that team's."""

    def __init__(self, transport: Transport, team: str, namespaces: Sequence[str]) -> None:
        self._transport, self.team, self.namespaces = transport, team, namespaces

    def client(self, cluster: str) -> Client:
        return Client.over(_ClusterTransport(self._transport, self._path(cluster)))

    def kubeconfig(self, cluster: str) -> bytes:
        """It has the user's credential for the hub, which the gateway checks and does not pass on."""
        own = self._transport.connection
        connection = replace(own, server=own.server + self._path(cluster), cluster_name=cluster, driver=None)
        return kubeconfig.render(connection, _user_entry(own), namespace=next(iter(self.namespaces), ""))

    async def node_shell(self, node: str) -> ClientWebSocketResponse:
        if problem := name_problem(node):
            raise UsageError(problem)
        return await self._transport.websocket(gateway.shell_path(node), 20, 1 << 20)

    def _path(self, cluster: str) -> str:
        check_label_name(cluster, "cluster")
        return gateway.cluster_path(cluster, self.team)


@asynccontextmanager
async def cluster_access(hub: Client) -> AsyncIterator[ClusterAccess]:
    try:
        published = await hub.find(gateway.PUBLISHED, gateway.NAME, HUB_NAMESPACE)
    except Forbidden:
        published = None
    if not (published and published.data.urls):
        raise MusterError(
            "this hub has no gateway; an administrator starts one with `muster gateway` or the operator"
        )
    own, team = (
        hub.transport.connection,
        hub.transport.team if isinstance(hub.transport, TeamTransport) else "",
    )
    namespaces = (await hub.get(TEAMS, team)).spec.namespaces if team else []
    async with Client(through_gateway(own, published.data), concurrency=CONCURRENT_REQUESTS) as client:
        yield ClusterAccess(client.transport, team, namespaces)


def _user_entry(connection: Connection) -> Json:
    entry: Json = {"exec": msgspec.to_builtins(connection.plugin)}
    for name, value in ("client-certificate", connection.certificate), ("client-key", connection.key):
        entry |= {name: str(value)} if isinstance(value, Path) else {f"{name}-data": kubeconfig.encode(value)}
    entry |= (
        {"tokenFile": str(connection.token)}
        if isinstance(connection.token, Path)
        else {"token": connection.token}
    )
    entry["as"] = dict(connection.headers).get("Impersonate-User")
    entry["as-groups"] = [value for name, value in connection.headers if name == "Impersonate-Group"]
    return {key: value for key, value in entry.items() if value}
