"""Reads operation logs. They stay on their nodes, so they are requested through NATS."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from muster.admin.nodes.nats import require_authority
from muster.api.node import FLEET_NODES
from muster.api.operation import NodeTask
from muster.bus import subjects
from muster.bus.link import NatsLink, NoReply, Route
from muster.bus.messages import LogChunk, LogName, LogRequest, LogStream
from muster.errors import MusterError
from muster.kube.client import Client


@dataclass
class LogCursor:
    """How far one log has been read."""

    task: NodeTask
    stream: LogStream = "log"
    offset: int = 0
    found: bool = True
    dropped: int = 0


class LogReader:
    def __init__(self, hub: Client, link: NatsLink) -> None:
        self._hub, self._link = hub, link
        self._keys: dict[str, str] = {}

    async def read_new(self, cursor: LogCursor) -> AsyncIterator[tuple[int, bytes]]:
        """Yields what was written after the cursor: how many bytes the node dropped, and the data that follows."""
        task, end = cursor.task, None
        subject = subjects.to_node(await self._key(task), subjects.LOG)
        name = LogName(task.spec.operation, task.operation_uid, task.spec.step, task.spec.attempt)
        while end is None or cursor.offset < end:
            try:
                chunk = await self._link.ask(
                    subject, LogRequest(name, cursor.stream, cursor.offset), LogChunk
                )
            except NoReply as error:
                raise NoReply(f"cannot read the log on {task.spec.node}: {error}") from None
            cursor.found = chunk.found
            if not chunk.data:
                return
            dropped, cursor.offset = chunk.offset - cursor.offset, chunk.offset + len(chunk.data)
            cursor.dropped += dropped
            end = chunk.size if end is None else end
            yield dropped, chunk.data

    async def _key(self, task: NodeTask) -> str:
        if task.spec.node_uid not in self._keys:
            node = await self._hub.find(FLEET_NODES, task.spec.node)
            if node is None or node.metadata.uid != task.spec.node_uid or not node.spec.public_key:
                raise NoReply(f"cannot read the log on {task.spec.node}: the node has been removed")
            self._keys[task.spec.node_uid] = node.spec.public_key
        return self._keys[task.spec.node_uid]


@asynccontextmanager
async def log_reader(hub: Client) -> AsyncIterator[LogReader]:
    authority = await require_authority(hub)
    login, route = authority.reader_login(), authority.route()
    try:
        async with NatsLink(route, login).connect_once():
            pass
    except NoReply as error:
        if not authority.local_server or authority.servers == [authority.local_server]:
            raise MusterError(f"cannot connect to {error}") from None
        route = Route(authority.servers, authority.trusted_ca)  # The hub is on another machine.
    link = NatsLink(route, login)
    connection = asyncio.create_task(link.run())
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                await link.connected.wait()
        if link.up_since is None:
            raise MusterError(f"cannot connect to NATS at {', '.join(route.addresses)}")
        yield LogReader(hub, link)
    finally:
        connection.cancel()
        await asyncio.wait([connection])
