"""Runs one command on a node, as if it ran here."""

import asyncio
import math
import secrets
import sys
from collections.abc import Sequence
from contextlib import suppress

from muster.admin.nodes import operations
from muster.admin.nodes.fleet_nodes import get_node
from muster.admin.nodes.operation_logs import LogCursor, LogReader, log_reader
from muster.api.operation import OPERATIONS, NodeTask, Operation, Step, new_operation
from muster.bus.link import NoReply
from muster.cli.operation.log_output import follow_logs, log_writer
from muster.cli.operation.progress import await_update
from muster.cli.output import note
from muster.errors import MusterError, UsageError
from muster.kube.client import Client

START_SECONDS = 30
TTL_SECONDS = 86400


async def run_command(hub: Client, name: str, command: Sequence[str], timeout: float) -> int:
    """Returns the command's exit status. An interruption here stops the command there."""
    if not 0 < timeout <= 86400:
        raise UsageError("--timeout must be between 1s and 24h")
    try:
        "".join(command).encode()
    except UnicodeEncodeError:
        raise UsageError("the command is not valid UTF-8") from None
    await get_node(hub, name)
    limit = math.ceil(timeout)
    step = Step("exec", "exec", [name], "All", {"command": list(command)}, [], limit, START_SECONDS)
    body = new_operation(
        f"exec-{name}-{secrets.token_hex(4)}",
        f"node/{name}",
        [step],
        type="Exec",
        timeout_seconds=limit + 86400,
        ttl_seconds=TTL_SECONDS,
    )
    async with log_reader(hub) as reader:
        operation = await hub.create(OPERATIONS, body)
        try:
            task = await _follow(hub, operation, reader)
        except (asyncio.CancelledError, BrokenPipeError):
            with suppress(MusterError):
                await operations.cancel(hub, operation.name)
            raise
    if "exitCode" not in task.status.outputs:
        raise MusterError(f"{name}: {task.status.message}")
    return int(task.status.outputs["exitCode"])


async def _follow(hub: Client, operation: Operation, reader: LogReader) -> NodeTask:
    async with operations.watch_operation(hub, operation) as watch:
        last_message = ""
        while not watch.tasks:
            status = watch.operation.status
            # The watch of tasks may be behind that of the operation.
            if watch.operation.ended and not await operations.tasks_of(hub, operation):
                raise MusterError(status.message)
            if status.phase == "Pending" and last_message != (last_message := status.message):
                note(last_message.capitalize())
            await await_update(watch)
        task = watch.tasks[0]
        outputs = [
            (LogCursor(task, "stdout"), log_writer(sys.stdout)),
            (LogCursor(task, "stderr"), log_writer(sys.stderr)),
        ]
        try:
            task = await follow_logs(reader, watch, outputs)
        except NoReply as error:
            outcome = watch.current(task).status.message or "the command has succeeded"
            raise MusterError(f"{task.spec.node}: {outcome}\nIts output may be incomplete: {error}") from None
        # A script that saves the output must not mistake a part of it for the whole.
        if task.phase == "Succeeded" and outputs[0][0].dropped:
            raise MusterError(
                f"{task.spec.node}: the command has succeeded, but part of its output is missing; "
                "raise oplog.stepLimit there, or write it to a file"
            )
        return task
