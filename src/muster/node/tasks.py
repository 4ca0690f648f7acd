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
from muster.node import installation, systemd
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
TRIAL_SECONDS = 5  # How long a new build must stay in touch with the hub.


class RestartNeeded(Exception):
    """Another build is to run. systemd starts it once this process has ended."""


class StartedTask(Model):
    name: str
    uid: str
    log: LogName


class Journal(Model):
    id: str  # Lets the hub tell a task that never arrived from one whose journal was lost.
    started: StartedTask | None = field(default=None, name="begun")
    result: TaskResult | None = None
    awaited_build: str = ""  # The result holds only once this build has reached the hub.


class TaskRunner:
    def __init__(self, config: NodeConfig, operation_logs: OperationLogs, request: HubRequest) -> None:
        self.wake = asyncio.Event()
        self._config, self._logs, self._request = config, operation_logs, request
        self._file = config.journal_file
        found = read_record(self._file, Journal, "delete it once no command of an earlier task is running")
        self._journal = found or Journal(secrets.token_hex(16))
        if found is None:
            write_record(self._file, self._journal)

    async def run(self) -> NoReturn:
        await self._recover()
        await self._end_trial()
        while True:
            await self.send_result()
            self.wake.clear()
            response: PollResponse = await self._request(
                subjects.POLL, TaskPoll(self._journal.id), PollResponse
            )
            if response.task:
                await self._run_task(response.task, response.cancel)
                if self._journal.awaited_build:
                    raise RestartNeeded
                await self._end_trial()
            else:
                await pause(self.wake, POLL_SECONDS)

    async def send_result(self) -> None:
        if (result := self._journal.result) and not self._journal.awaited_build:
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

    async def _end_trial(self) -> None:
        """Confirms this build if it is the one on trial. After any other outcome, the old build runs."""
        started, result, awaited = self._journal.started, self._journal.result, self._journal.awaited_build
        if started and awaited == installation.running_build() != "":
            for seconds in (0, TRIAL_SECONDS):
                await asyncio.sleep(seconds)
                await self._request(subjects.POLL, TaskPoll(self._journal.id, started.uid), PollResponse)
            if not installation.confirm():
                raise RestartNeeded
            await asyncio.to_thread(systemd.restart_cluster_agent)
            self._save(started, result)
            return
        if installation.is_on_trial():
            installation.roll_back()
            if installation.current_build() != installation.running_build():
                raise RestartNeeded
        if started and awaited:
            message = "the new agent did not come back, so the node has returned to its old version"
            self._save(
                started, TaskResult(started.name, started.uid, "Failed", reasons.ACTION_FAILED, message)
            )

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
            has_switched = result.phase == "Succeeded" and installation.is_on_trial()
            self._save(started, result, installation.current_build() if has_switched else "")
            logs.info("task ended", task=task.name, phase=result.phase)

    async def _await_cancellation(self, task: TaskAssignment, attempt: TaskAttempt) -> NoReturn:
        while True:
            await pause(self.wake, POLL_SECONDS)
            if (
                await self._request(subjects.POLL, TaskPoll(self._journal.id, task.uid), PollResponse)
            ).cancel:
                attempt.stop("Cancelled", reasons.CANCELLED, "it was cancelled")

    def _save(self, started: StartedTask | None, result: TaskResult | None, awaited_build: str = "") -> str:
        """Writes the journal. Returns the error, or "". After an error the result can still be sent from memory."""
        self._journal = replace(self._journal, started=started, result=result, awaited_build=awaited_build)
        try:
            write_record(self._file, self._journal)
        except OSError as error:
            logs.warning("cannot write the journal", file=self._file, error=error.strerror)
            return error.strerror or str(error)
        return ""
