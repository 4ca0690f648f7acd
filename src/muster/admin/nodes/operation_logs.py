"""Reads operation logs. They stay on their nodes, so they are requested through NATS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from muster.admin.nodes.nats import node_link
from muster.api.node import FLEET_NODES
from muster.api.operation import NodeTask
from muster.bus import subjects
from muster.bus.link import NatsLink, NoReply
from muster.bus.messages import LogChunk, LogName, LogRequest, LogStream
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
    async with node_link(hub, subjects.LOG) as link:
        yield LogReader(hub, link)
