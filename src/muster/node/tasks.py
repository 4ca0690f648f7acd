"""The task service: takes one task at a time from the hub, runs it, and sees that the hub gets its result.

The journal says that a task has begun before it does, and holds its result until the hub has stored it. So after
a crash, what was running is ended and reported, and nothing is run twice under one attempt.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from msgspec.structs import replace

from muster.api.meta import Model
from muster.api.times import timestamp
from muster.bus import subjects
from muster.bus.messages import Assignment, Empty, LogName, Orders, Poll, Result
from muster.node.attempt import Attempt
from muster.node.config import NodeConfig
from muster.node.files import read_record, write_record
from muster.node.oplog import OperationLogs
from muster.node.processes import end_groups, groups_of
from muster.runtime import logs
from muster.runtime.tasks import pause, race

Ask = Callable[[str, Model, type[Any]], Awaitable[Any]]  # It asks until it is answered.

# The hub calls when there is news. Asking anyway finds a task that has been deleted, or was given in answer to
# a request that the agent had stopped waiting for.
CHECK_SECONDS = 60


class Begun(Model):
    name: str
    uid: str
    log: LogName


class Journal(Model):
    id: str  # Lets the hub tell this journal's "I have no task" from that of one that has replaced it.
    begun: Begun | None = None
    result: Result | None = None


class TaskService:
    def __init__(self, config: NodeConfig, operation_logs: OperationLogs, ask: Ask) -> None:
        self.wake = asyncio.Event()
        self._config, self._logs, self._ask = config, operation_logs, ask
        self._file = config.state_dir / "journal.json"
        found = read_record(self._file, Journal, "delete it once no command of an earlier task is running")
        self._journal = found or Journal(secrets.token_hex(16))
        if found is None:
            write_record(self._file, self._journal)

    async def run(self) -> NoReturn:
        await self._recover()
        while True:
            await self.deliver()
            self.wake.clear()
            orders: Orders = await self._ask(subjects.POLL, Poll(self._journal.id), Orders)
            if orders.task:
                await self._carry_out(orders.task, orders.cancel)
            else:
                await pause(self.wake, CHECK_SECONDS)

    async def deliver(self) -> None:
        if result := self._journal.result:
            await self._ask(subjects.RESULT, result, Empty)
            self._note(None, None)

    async def _recover(self) -> None:
        if (begun := self._journal.begun) and self._journal.result is None:
            while groups := groups_of(begun.uid):
                logs.warning(
                    "ending what the last agent left running", task=begun.name, groups=sorted(groups)
                )
                await end_groups(groups, self._config.kill_grace_seconds)
            message = "the agent or its machine stopped during this attempt"
            log = self._logs.open(begun.log)
            log.write("log", f"--- {timestamp()} Failed: {message}\n")
            log.close()
            self._note(begun, Result(begun.name, begun.uid, "Failed", "Interrupted", message))

    async def _carry_out(self, task: Assignment, cancelled: bool) -> None:
        begun, log = Begun(task.name, task.uid, task.log), self._logs.open(task.log)
        attempt = Attempt(self._config, task, log.write)
        if problem := self._note(begun, None):
            attempt.stop("Failed", "JournalUnwritable", f"the agent cannot write {self._file}: {problem}")
        if cancelled:
            attempt.stop("Cancelled", "Cancelled", "it was cancelled before it began")
        logs.info("task begins", task=task.name, action=task.action)
        running = asyncio.create_task(attempt.run())
        try:
            await race(asyncio.wait([running]), self._await_cancellation(task, attempt))
        finally:  # On shutdown too, so that the journal gets the true outcome.
            attempt.stop("Failed", "Interrupted", "the agent was shut down during this attempt")
            result = await asyncio.shield(running)
            log.close()
            self._note(begun, result)
            logs.info("task has ended", task=task.name, phase=result.phase)

    async def _await_cancellation(self, task: Assignment, attempt: Attempt) -> NoReturn:
        while True:
            await pause(self.wake, CHECK_SECONDS)
            if (await self._ask(subjects.POLL, Poll(self._journal.id, task.uid), Orders)).cancel:
                attempt.stop("Cancelled", "Cancelled", "it was cancelled")

    def _note(self, begun: Begun | None, result: Result | None) -> str:
        """Returns what kept it from the disk, if anything. A result can still be sent from memory then."""
        self._journal = replace(self._journal, begun=begun, result=result)
        try:
            write_record(self._file, self._journal)
        except OSError as error:
            logs.warning("cannot write the journal", file=self._file, error=error.strerror)
            return error.strerror or str(error)
        return ""
