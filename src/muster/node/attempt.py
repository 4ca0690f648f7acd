"""One attempt at an action, from its parameters to its result. Its timeout is on real processes, so in real time."""

import asyncio
import time
import traceback
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace

from muster.api.reasons import operation as reasons
from muster.api.times import timestamp
from muster.bus.messages import TaskAssignment, TaskResult
from muster.errors import MusterError
from muster.node.actions import ActionFailed, ActionOutputs, ActionRefused, find_action
from muster.node.context import ActionContext
from muster.node.settings import NodeConfig

UnsuccessfulPhase = Literal["Failed", "Cancelled"]


class TaskAttempt:
    def __init__(self, config: NodeConfig, task: TaskAssignment, write: Callable[[str, str], None]) -> None:
        self._task = task
        self._context = ActionContext(config, write, task.uid)
        self._stopped: TaskResult | None = None
        self._action: asyncio.Task[ActionOutputs | None] | None = None
        for name in task.secret_parameters:
            self._context.hide(str(task.parameters.get(name, "")))

    def stop(self, phase: UnsuccessfulPhase, reason: str, message: str) -> None:
        """Cancels the action. The first cause is reported, unless the action succeeds anyway."""
        if self._stopped is None:
            self._stopped = self._result(phase, reason, message)
            if self._action:
                self._action.cancel()

    async def run(self) -> TaskResult:
        """Returns only when the action and its commands have ended."""
        task, started_at = self._task, time.monotonic()
        self._context.log(f"--- {timestamp()} {task.action}, attempt {task.log.attempt}")
        result = self._stopped or await self._run_with_timeout()
        result = replace(result, message=self._context.redactor.redact(result.message)).storable()
        cause = f": {result.message}" if result.message else ""
        self._context.log(
            f"--- {timestamp()} {result.phase} after {time.monotonic() - started_at:.1f} s{cause}"
        )
        return result

    async def _run_with_timeout(self) -> TaskResult:
        limit = self._task.timeout_seconds
        self._action = asyncio.create_task(self._run_action())
        if not (await asyncio.wait([self._action], timeout=limit))[0]:
            self.stop("Failed", reasons.TIMED_OUT, f"it did not finish within {limit:g} s")
            await asyncio.wait([self._action])
        if self._action.cancelled():
            return self._stopped or self._result(
                "Failed", reasons.ACTION_FAILED, "the action cancelled itself"
            )
        if error := self._action.exception():
            return self._stopped or self._failure(error)
        return self._with_outputs(
            TaskResult(self._task.name, self._task.uid, "Succeeded"), self._action.result()
        )

    async def _run_action(self) -> ActionOutputs | None:
        action = find_action(self._task.action)
        try:
            parameters = msgspec.convert(self._task.parameters, action.parameters)
        except msgspec.ValidationError as error:
            raise ActionRefused(f"wrong parameters for {self._task.action}: {error}") from None
        return await action.run(self._context, parameters)

    def _failure(self, error: BaseException) -> TaskResult:
        if isinstance(error, OSError):
            message = f"{error.filename or 'the system'}: {error.strerror or error}"
        elif isinstance(error, MusterError):
            message = str(error)
        else:
            self._context.log("".join(traceback.format_exception(error)))
            message = f"the action has a bug: {type(error).__name__}: {error}"
        result = self._result(
            "Failed", reasons.REFUSED if isinstance(error, ActionRefused) else reasons.ACTION_FAILED, message
        )
        return self._with_outputs(result, error.outputs if isinstance(error, ActionFailed) else None)

    def _result(self, phase: UnsuccessfulPhase, reason: str, message: str) -> TaskResult:
        return TaskResult(self._task.name, self._task.uid, phase, reason, message)

    def _with_outputs(self, result: TaskResult, outputs: ActionOutputs | None) -> TaskResult:
        if outputs is None:
            return result
        for secret in outputs.secrets.values():
            self._context.hide(secret)
        return replace(result, outputs=dict(outputs.values), secrets=dict(outputs.secrets))
