"""Lets any replica serve any cluster: each keeps a tunnel to every other, which says which clusters it has.

Replicas find each other by their Leases. Only those who can read the gateway's Secret can be one.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import msgspec
from aiohttp import web

from muster import clock
from muster.api import gateway
from muster.api.builtin import LEASES, Lease
from muster.api.cluster import HUB_NAMESPACE
from muster.api.times import timestamp, unix_time
from muster.errors import MusterError
from muster.gateway.reviews import Caller, Refusal
from muster.gateway.tls import PEER_NAME, GatewayKeys
from muster.gateway.tunnels import AgentTunnels, accept_socket
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.manager import Manager
from muster.runtime.tasks import pause
from muster.tunnel.messages import Request
from muster.tunnel.streams import MAX_MESSAGE_BYTES, PING_SECONDS, Frame, Socket, Stream, StreamReset, Tunnel

PEER_PATH = "/peer/v1"
RENEW_SECONDS, EXPIRY_SECONDS = 60, 600
NOTE_CLUSTERS = 1000


class Peers:
    def __init__(self, hub: Manager, tunnels: AgentTunnels, keys: GatewayKeys, own_url: str) -> None:
        self._tunnels, self._keys, self._url = tunnels, keys, own_url
        self._name = f"{gateway.NAME}-{secrets.token_hex(5)}"
        self._leases = hub.informers.of(LEASES, HUB_NAMESPACE, label=gateway.REPLICA_LABEL)
        self._changed = asyncio.Event()
        self._leases.listen(lambda old, new: None if old and new else self._changed.set())
        self._clusters: dict[Tunnel, set[str]] = {}  # By the tunnel to a replica.
        self.on_change: Callable[[str], None] = lambda _: None

    def get(self, cluster: str) -> Tunnel | None:
        return next((tunnel for tunnel, clusters in self._clusters.items() if cluster in clusters), None)

    async def run(self) -> None:
        links: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    is_renewed = await self._renew()
                    others = {lease.spec.holder_identity for lease in self._leases} - {self._url}
                    for url in links.keys() - others:
                        links.pop(url).cancel()
                    links |= {url: tasks.create_task(self._keep_link(url)) for url in others - links.keys()}
                    await pause(self._changed, RENEW_SECONDS if is_renewed else 2)
        finally:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._leases.client.request("DELETE", LEASES.path(self._name, HUB_NAMESPACE))

    async def accept(self, request: web.BaseRequest) -> web.StreamResponse:
        if not secrets.compare_digest(Caller.of(request).token, self._keys.peer_token):
            raise Refusal(403, "only the gateway's replicas may connect here")
        socket = await accept_socket(request)
        tunnel = Tunnel(socket, self._pass_on)

        def tell(cluster: str, is_attached: bool) -> None:
            tunnel.send_later(Frame.NOTE, 0, msgspec.json.encode({cluster: is_attached}))

        names = iter(self._tunnels.clusters())
        while batch := dict.fromkeys(islice(names, NOTE_CLUSTERS), True):
            tunnel.send_later(Frame.NOTE, 0, msgspec.json.encode(batch))
        self._tunnels.listeners.append(tell)
        try:
            await tunnel.run()
        finally:
            self._tunnels.listeners.remove(tell)
        return socket

    async def _renew(self) -> bool:
        """It also deletes the Leases of replicas that were killed. A live one would write its own again."""
        spec = {"holderIdentity": self._url, "renewTime": timestamp(micro=True)}
        body = LEASES.body(self._name, HUB_NAMESPACE, {"labels": {gateway.REPLICA_LABEL: "true"}}, spec=spec)
        try:
            await self._leases.client.apply(LEASES, body)
            for lease in filter(_has_expired, self._leases):
                await self._leases.delete(lease, unchanged=True)
        except KubeError as error:
            logs.failure("cannot renew the replica's Lease", error)
            return False
        return True

    async def _keep_link(self, url: str) -> None:
        failures, keys = 0, self._keys
        connection = Connection(
            url, keys.authority.certificate, token=keys.peer_token, tls_server_name=PEER_NAME
        )
        while True:
            failures += 1
            with suppress(MusterError):
                async with Client(connection) as client:
                    client.transport.bypass_proxy()
                    socket, failures = (
                        await client.transport.websocket(PEER_PATH, PING_SECONDS, MAX_MESSAGE_BYTES),
                        1,
                    )
                    await self._follow(socket)
            await clock.sleep(backoff(failures, 0.2, 5))

    async def _follow(self, socket: Socket) -> None:
        clusters: set[str] = set()

        def on_note(note: bytes) -> None:
            for cluster, is_attached in msgspec.json.decode(note, type=dict[str, bool]).items():
                (clusters.add if is_attached else clusters.discard)(cluster)
                self.on_change(cluster)

        self._clusters[tunnel := Tunnel(socket, on_note=on_note)] = clusters
        try:
            await tunnel.run()
        finally:
            for cluster in self._clusters.pop(tunnel):
                self.on_change(cluster)

    async def _pass_on(self, stream: Stream, payload: bytes) -> None:
        if (tunnel := self._tunnels.get(msgspec.json.decode(payload, type=Request).cluster)) is None:
            raise StreamReset("its tunnel has just closed")
        async with await tunnel.open(payload) as onward:
            requests = asyncio.create_task(_copy(stream, onward))
            try:
                await _copy(onward, stream)
            finally:
                requests.cancel()
                await asyncio.gather(requests, return_exceptions=True)


async def _copy(source: Stream, target: Stream) -> None:
    is_last = False
    while not is_last:
        data = await source.read()
        await target.write(data, last=(is_last := source.is_read))


def _has_expired(lease: Lease) -> bool:
    return clock.now() - unix_time(lease.spec.renew_time or timestamp()) > EXPIRY_SECONDS
