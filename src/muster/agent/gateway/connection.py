"""Connects to the gateway with the agent's credential for the hub, and again whenever the tunnel ends."""

from collections.abc import Callable

import aiohttp

from muster import clock
from muster.agent.gateway.forwarder import Forwarder
from muster.api.conditions import condition
from muster.api.gateway import TUNNEL_CONNECTED, TUNNEL_PATH, GatewayAddress
from muster.api.meta import Condition
from muster.api.reasons import cluster as reasons
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.gateway import through_gateway
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.tunnel.messages import MAX_STREAMS
from muster.tunnel.streams import MAX_MESSAGE_BYTES, PING_SECONDS, Server, Tunnel

MAX_RETRY_SECONDS = 30
QUIET_FAILURES = 3  # A tunnel that moves to another replica at once is not worth two writes of the status.


async def keep_connected(
    hub: Client, address: GatewayAddress, cluster: Connection, report: Callable[[Condition], None]
) -> None:
    failures = 0

    def on_open() -> None:
        report(condition(TUNNEL_CONNECTED, True, reasons.TUNNEL_UP, "The agent is connected to the gateway"))

    async with Forwarder(cluster) as forwarder:
        while True:
            began = clock.monotonic()
            try:  # The hub's connection is read each time, since its credential rotates.
                await run_tunnel(through_gateway(hub.transport.connection, address), forwarder.serve, on_open)
                cause = "the gateway has closed the tunnel"
            except (MusterError, aiohttp.ClientError, OSError) as error:
                cause = str(error)
            failures = 1 if clock.monotonic() - began > MAX_RETRY_SECONDS else failures + 1
            if failures >= QUIET_FAILURES:
                logs.warning("the tunnel is down; retrying", cause=cause)
                report(
                    condition(TUNNEL_CONNECTED, False, reasons.TUNNEL_DOWN, f"The tunnel is down: {cause}")
                )
            await clock.sleep(backoff(failures, 0.2, MAX_RETRY_SECONDS))


async def run_tunnel(gateway: Connection, serve: Server, on_open: Callable[[], object]) -> None:
    async with Client(gateway) as client:
        socket = await client.transport.websocket(TUNNEL_PATH, PING_SECONDS, MAX_MESSAGE_BYTES)
        on_open()
        await Tunnel(socket, serve, max_streams=MAX_STREAMS).run()
