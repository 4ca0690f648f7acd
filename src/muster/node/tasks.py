"""Takes one task at a time from the hub, runs it, and delivers its result.

The journal records a task before it starts, and holds its result until the hub has stored it. So after a crash the
running task is terminated and reported, and no attempt runs twice.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from msgspec import field
from msgspec.structs import replace

from muster.api.meta import Model
from muster.api.reasons import operation as reasons
from muster.api.times import timestamp
from muster.bus import subjects
from muster.bus.messages import Empty, LogName, PollResponse, TaskAssignment, TaskPoll, TaskResult
from muster.node.attempt import TaskAttempt
from muster.node.files import read_record, write_record
from muster.node.oplog import OperationLogs
from muster.node.processes import groups_of, terminate_groups
from muster.node.settings import NodeConfig
from muster.runtime import logs
from muster.runtime.tasks import pause, race

HubRequest = Callable[[str, Model, type[Any]], Awaitable[Any]]  # It retries until the hub replies.

# The hub wakes the node when there is work. Polling as well finds a task that was deleted, or was assigned in
# reply to a request that had timed out.
POLL_SECONDS = 60


class StartedTask(Model):
    name: str
    uid: str
    log: LogName


class Journal(Model):
    id: str  # Lets the hub tell a task that never arrived from one whose journal was lost.
    started: StartedTask | None = field(default=None, name="begun")
    result: TaskResult | None = None


class TaskRunner:
    def __init__(self, config: NodeConfig, operation_logs: OperationLogs, request: HubRequest) -> None:
        self.wake = asyncio.Event()
        self._config, self._logs, self._request = config, operation_logs, request
        self._file = config.state_dir / "journal.json"
        found = read_record(self._file, Journal, "delete it once no command of an earlier task is running")
        self._journal = found or Journal(secrets.token_hex(16))
        if found is None:
            write_record(self._file, self._journal)

    async def run(self) -> NoReturn:
        await self._recover()
        while True:
            await self.send_result()
            self.wake.clear()
            response: PollResponse = await self._request(
                subjects.POLL, TaskPoll(self._journal.id), PollResponse
            )
            if response.task:
                await self._run_task(response.task, response.cancel)
            else:
                await pause(self.wake, POLL_SECONDS)

    async def send_result(self) -> None:
        if result := self._journal.result:
            await self._request(subjects.RESULT, result, Empty)
            self._save(None, None)

    async def _recover(self) -> None:
        if (started := self._journal.started) and self._journal.result is None:
            while groups := groups_of(started.uid):
                logs.warning(
                    "terminating processes that the previous agent left",
                    task=started.name,
                    groups=sorted(groups),
                )
                await terminate_groups(groups, self._config.kill_grace_seconds)
            message = "the agent or its machine stopped during this attempt"
            log = self._logs.open(started.log)
            log.write("log", f"--- {timestamp()} Failed: {message}\n")
            log.close()
            self._save(started, TaskResult(started.name, started.uid, "Failed", reasons.INTERRUPTED, message))

    async def _run_task(self, task: TaskAssignment, cancelled: bool) -> None:
        started, log = StartedTask(task.name, task.uid, task.log), self._logs.open(task.log)
        attempt = TaskAttempt(self._config, task, log.write)
        if problem := self._save(started, None):
            attempt.stop(
                "Failed", reasons.JOURNAL_UNWRITABLE, f"the agent cannot write {self._file}: {problem}"
            )
        if cancelled:
            attempt.stop("Cancelled", reasons.CANCELLED, "it was cancelled before it started")
        logs.info("task started", task=task.name, action=task.action)
        running = asyncio.create_task(attempt.run())
        try:
            await race(asyncio.wait([running]), self._await_cancellation(task, attempt))
        finally:  # On shutdown too, so that the journal gets the true outcome.
            attempt.stop("Failed", reasons.INTERRUPTED, "the agent was shut down during this attempt")
            result = await asyncio.shield(running)
            log.close()
            self._save(started, result)
            logs.info("task ended", task=task.name, phase=result.phase)

    async def _await_cancellation(self, task: TaskAssignment, attempt: TaskAttempt) -> NoReturn:
        while True:
            await pause(self.wake, POLL_SECONDS)
            if (
                await self._request(subjects.POLL, TaskPoll(self._journal.id, task.uid), PollResponse)
            ).cancel:
                attempt.stop("Cancelled", reasons.CANCELLED, "it was cancelled")

    def _save(self, started: StartedTask | None, result: TaskResult | None) -> str:
        """Writes the journal. Returns the error, or "". After an error the result can still be sent from memory."""
        self._journal = replace(self._journal, started=started, result=result)
        try:
            write_record(self._file, self._journal)
        except OSError as error:
            logs.warning("cannot write the journal", file=self._file, error=error.strerror)
            return error.strerror or str(error)
        return ""
