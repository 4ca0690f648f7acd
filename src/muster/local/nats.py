"""The NATS server of a local fleet."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.admin.nodes.nats import config_text, find_authority, record_servers, server_files
from muster.bus.addresses import join_host_port
from muster.bus.authority import NatsAuthority
from muster.bus.link import NatsLink, NoReply
from muster.errors import MusterError
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.controlplane import LOOPBACK, reachable_at
from muster.local.files import write_private
from muster.sources.programs import nats_program

START_SECONDS = 60


class Nats:
    """Its keys are stored on the hub, so its files are regenerated at each start and need no backup."""

    def __init__(self, root: Path, port: int, listen: str = LOOPBACK, advertise: str = "") -> None:
        self.child: Child | None = None
        self._root, self._port, self._listen, self._advertise = root, port, listen, advertise
        self.address = join_host_port(reachable_at(listen), port)

    async def start(self, hub: Client, run: Callable[[Child], None] = Child.start) -> None:
        """Does nothing if it runs already, if nats-server is not installed, or if the hub has other servers."""
        known, program = await find_authority(hub), nats_program()
        if self.child or (known and known.servers and not known.local_server):
            return
        if program is None:
            if known:
                await record_servers(hub, [])
            return
        advertised = join_host_port(self._advertise, self._port) if self._advertise else self.address
        # With no servers named, the hub does not try to connect before there is one.
        authority = known or await record_servers(hub, [])
        log = self._root / "logs" / "nats.log"
        self.child = Child("nats", [program, "--config", self._configure(authority)], log)
        run(self.child)
        await self._wait_until_ready(authority, self.child)
        await record_servers(hub, [advertised], self.address)

    def _configure(self, authority: NatsAuthority) -> Path:
        folder = self._root / "pki" / "nats"
        hosts = filter(None, [reachable_at(self._listen), LOOPBACK, "localhost", self._advertise])
        for name, content in server_files(authority, list(hosts)).items():
            write_private(folder / name, content)
        settings = {
            "listen": join_host_port(self._listen, self._port),
            "tls": {"cert_file": str(folder / "tls.crt"), "key_file": str(folder / "tls.key"), "timeout": 20},
            "authorization": {"timeout": 20},  # A whole fleet connects at once after a restart.
            "resolver": {"type": "full", "dir": str(folder / "accounts")},
        }
        return write_private(folder / "nats.conf", config_text(settings) + b"include muster.conf\n")

    async def _wait_until_ready(self, authority: NatsAuthority, child: Child) -> None:
        link = NatsLink(authority.route([self.address]), authority.system_login())
        deadline = time.monotonic() + START_SECONDS
        while child.alive and time.monotonic() < deadline:
            with suppress(NoReply):
                async with link.connect_once():
                    return
            await asyncio.sleep(0.05)
        raise MusterError(
            f"nats-server (2.9 or later is needed) does not start: {child.last_log_line()}\nSee {child.log}"
        )
