"""Follows the end of one task's log on its node, for as long as a page shows it."""

from collections.abc import Callable

from muster import clock
from muster.admin.nodes.operation_logs import LogCursor, LogReader, log_reader
from muster.api.operation import NodeTask
from muster.errors import MusterError
from muster.kube.client import Client
from muster.text import as_displayed

MAX_BYTES = 128 << 10
POLL_SECONDS = 0.5  # Nodes answer requests for their logs, and push none.
RETRY_SECONDS = 3


class LogTail:
    """The caller keeps `task` current. Once it has ended, the log is read one last time."""

    def __init__(self, hub: Client, task: NodeTask, notify: Callable[[], None]) -> None:
        self.task, self._hub, self._notify = task, hub, notify
        self.problem, self.truncated = "Reading the log…", False
        self._data, self._cursor = b"", LogCursor(task)

    @property
    def text(self) -> str:
        return as_displayed(self._data.decode(errors="replace"))

    async def run(self) -> None:
        while True:
            try:
                async with log_reader(self._hub) as reader:
                    return await self._read(reader)
            except MusterError as error:
                self._set_problem(f"The log cannot be read at the moment: {error}")
                await clock.sleep(RETRY_SECONDS)

    async def _read(self, reader: LogReader) -> None:
        while True:
            ended = self.task.ended
            async for dropped, data in reader.read_new(self._cursor):
                self._append(b"\n[the node has dropped part of this log]\n" + data if dropped else data)
            self._set_problem("The node has no log of this task." if ended and not self._cursor.found else "")
            if ended:
                return
            await clock.sleep(POLL_SECONDS)

    def _append(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > MAX_BYTES:  # Half is dropped at once, so that most updates only append.
            kept = self._data[-MAX_BYTES // 2 :]
            self._data, self.truncated = kept.partition(b"\n")[2] or kept, True
        self._notify()

    def _set_problem(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._notify()
