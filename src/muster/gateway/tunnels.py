"""Takes agents' tunnels, and ends one as soon as its agent is no longer its cluster's."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from muster.api.cluster import ManagedCluster
from muster.gateway.access import Access
from muster.gateway.reviews import Caller, Refusal
from muster.runtime import logs, metrics
from muster.tunnel.streams import MAX_MESSAGE_BYTES, PING_SECONDS, Tunnel


class _Attached(NamedTuple):
    tunnel: Tunnel
    user: str
    transport: asyncio.Transport


class AgentTunnels:
    def __init__(self, access: Access) -> None:
        self._access, self._attached = access, dict[str, _Attached]()
        self.listeners: list[
            Callable[[str, bool], None]
        ] = []  # Each gets a cluster, and whether it is attached.
        access.clusters.listen(self._cluster_changed)
        metrics.TUNNELS.set_function(lambda: len(self._attached))

    def get(self, cluster: str) -> Tunnel | None:
        return attached.tunnel if (attached := self._attached.get(cluster)) else None

    def clusters(self) -> list[str]:
        return list(self._attached)

    async def accept(self, request: web.BaseRequest) -> web.StreamResponse:
        user = (await self._access.reviews.authenticate(Caller.of(request))).name
        if not (cluster := self._access.cluster_of_agent(user)):
            raise Refusal(403, f"{user} is not the agent of an accepted cluster")
        socket = await accept_socket(request)
        if request.transport is None or not self._access.cluster_of_agent(user):
            return socket
        if earlier := self._attached.get(cluster):
            earlier.transport.abort()
        attached = self._attached[cluster] = _Attached(Tunnel(socket), user, request.transport)
        logs.debug("tunnel opened", cluster=cluster)
        try:
            self._tell(cluster)
            await attached.tunnel.run()
        finally:
            if self._attached.get(cluster) is attached:
                del self._attached[cluster]
                self._tell(cluster)
        return socket

    def _tell(self, cluster: str) -> None:
        for listener in self.listeners:
            listener(cluster, cluster in self._attached)

    def _cluster_changed(self, old: ManagedCluster | None, _new: ManagedCluster | None) -> None:
        if (
            old
            and (attached := self._attached.get(old.name))
            and not self._access.cluster_of_agent(attached.user)
        ):
            attached.transport.abort()


async def accept_socket(request: web.BaseRequest) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(
        heartbeat=PING_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=1
    )
    await socket.prepare(request)
    return socket
