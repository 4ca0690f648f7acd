"""One attempt at an action, from its parameters to its result."""

import asyncio
import time
import traceback
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace

from muster.api.times import timestamp
from muster.bus.messages import Assignment, Result
from muster.errors import MusterError
from muster.node.actions import Failed, Outputs, Refused, find_action
from muster.node.config import NodeConfig
from muster.node.context import Context

Unsuccessful = Literal["Failed", "Cancelled"]


class Attempt:
    def __init__(self, config: NodeConfig, task: Assignment, write: Callable[[str, str], None]) -> None:
        self._task = task
        self._context = Context(config, write, task.uid)
        self._stopped: Result | None = None
        self._action: asyncio.Task[Outputs | None] | None = None
        for name in task.secret_parameters:
            self._context.hide(str(task.parameters.get(name, "")))

    def stop(self, phase: Unsuccessful, reason: str, message: str) -> None:
        """The first cause counts. An action that succeeds all the same has succeeded."""
        if self._stopped is None:
            self._stopped = self._result(phase, reason, message)
            if self._action:
                self._action.cancel()

    async def run(self) -> Result:
        """Returns only when the action and its commands have ended."""
        task, began = self._task, time.monotonic()
        self._context.log(f"--- {timestamp()} {task.action}, attempt {task.log.attempt}")
        result = self._stopped or await self._outcome()
        result = replace(result, message=self._context.redactor.clean(result.message)).storable()
        cause = f": {result.message}" if result.message else ""
        self._context.log(f"--- {timestamp()} {result.phase} after {time.monotonic() - began:.1f} s{cause}")
        return result

    async def _outcome(self) -> Result:
        limit = self._task.timeout_seconds
        self._action = asyncio.create_task(self._act())
        if not (await asyncio.wait([self._action], timeout=limit))[0]:
            self.stop("Failed", "TimedOut", f"it did not finish within {limit:g} s")
            await asyncio.wait([self._action])
        if self._action.cancelled():
            return self._stopped or self._result("Failed", "ActionFailed", "the action cancelled itself")
        if error := self._action.exception():
            return self._stopped or self._failure(error)
        return self._with(Result(self._task.name, self._task.uid, "Succeeded"), self._action.result())

    async def _act(self) -> Outputs | None:
        action = find_action(self._task.action)
        try:
            parameters = msgspec.convert(self._task.parameters, action.parameters)
        except msgspec.ValidationError as error:
            raise Refused(f"wrong parameters for {self._task.action}: {error}") from None
        return await action.run(self._context, parameters)

    def _failure(self, error: BaseException) -> Result:
        if isinstance(error, OSError):
            message = f"{error.filename or 'the system'}: {error.strerror or error}"
        elif isinstance(error, MusterError):
            message = str(error)
        else:
            self._context.log("".join(traceback.format_exception(error)))
            message = f"the action has a bug: {type(error).__name__}: {error}"
        result = self._result("Failed", "Refused" if isinstance(error, Refused) else "ActionFailed", message)
        return self._with(result, error.outputs if isinstance(error, Failed) else None)

    def _result(self, phase: Unsuccessful, reason: str, message: str) -> Result:
        return Result(self._task.name, self._task.uid, phase, reason, message)

    def _with(self, result: Result, outputs: Outputs | None) -> Result:
        if outputs is None:
            return result
        for secret in outputs.secrets.values():
            self._context.hide(secret)
        return replace(result, outputs=dict(outputs.values), secrets=dict(outputs.secrets))
