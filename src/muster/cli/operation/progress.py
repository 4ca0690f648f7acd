"""Showing an operation as it goes: its steps, and its logs."""

import asyncio
import codecs
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from muster.admin.nodes.operation_logs import Cursor, LogReader
from muster.admin.nodes.operations import Following, following
from muster.api.operation import NodeTask, Operation, StepStatus
from muster.api.times import unix_time
from muster.bus.link import NoAnswer
from muster.cli.output import note, plain, say
from muster.errors import MusterError
from muster.kube.client import Client

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 10


async def show_progress(hub: Client, operation: Operation, timeout: float | None = None) -> Operation:
    """Prints a line whenever a step moves, until the operation ends. Raises unless it has succeeded."""
    name, shown = operation.name, dict[str, str]()

    def show(topic: str, line: str) -> None:
        if shown.get(topic) != line:
            shown[topic] = line
            say(line)

    try:
        async with asyncio.timeout(timeout), following(hub, operation) as view:
            while True:
                operation = view.operation
                if operation.phase != "Pending":
                    for number, step in enumerate(operation.status.steps, 1):
                        show(step.name, f"[{number}/{len(operation.spec.steps)}] {_step_line(step)}")
                if operation.status.message.startswith("waiting") and not operation.ended:
                    show("", operation.status.message.capitalize())
                if operation.ended:
                    break
                await await_change(view)
    except TimeoutError:
        raise MusterError(
            f"{name} is still going on; follow it with `muster operation logs {name} -f`"
        ) from None
    if operation.phase != "Succeeded":
        raise MusterError(
            f"{name} {'failed' if operation.phase == 'Failed' else 'was cancelled'}: {operation.status.message}\n"
            f"See `muster operation logs {name}`; `muster operation retry {name}` resumes it."
        )
    return operation


def _step_line(step: StepStatus) -> str:
    return f"{step.name}: " + ("done" if step.phase == "Succeeded" else step.message)


async def await_change(view: Following) -> None:
    if view.operation.status.phase is not None:
        return await view.change()
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await view.change()
    note("The hub has not taken the operation up yet; is `muster hub` running?")
    return await view.change()


def copier(file: TextIO) -> Callable[[bytes], None]:
    """A pipe or file gets a node's very bytes. A terminal gets none that could drive it."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def copy(data: bytes) -> None:
        if file.isatty():
            file.write(plain(decoder.decode(data).replace("\r\n", "\n"), lines=True))
        else:
            file.buffer.write(data)
        file.flush()

    return copy


async def copy_news(reader: LogReader, cursor: Cursor, write: Callable[[bytes], None]) -> None:
    async for dropped, data in reader.news(cursor):
        if dropped:
            note(f"[{dropped} bytes are missing: the node keeps only the start and the end of a long log]")
        write(data)


async def follow_logs(
    reader: LogReader, view: Following, cursors: list[tuple[Cursor, Callable[[bytes], None]]]
) -> NodeTask:
    """Copies logs of one task until it has ended. A node that is away is waited for until then."""
    task, warned, deadline = cursors[0][0].task, False, None
    while True:
        task = view.current(task)  # Before reading, so that nothing can be written after the last read.
        try:
            for cursor, write in cursors if task.status.start_time else ():
                await copy_news(reader, cursor, write)
            if task.ended:
                return task
        except NoAnswer as error:
            if task.ended and time.monotonic() > (deadline := deadline or time.monotonic() + 3):
                raise
            if not warned and not task.ended:
                note(f"{error}; waiting")
            warned = True
        await view.change(POLL_SECONDS)


def age(since: str | None, until: str | None = None) -> str:
    if not since:
        return ""
    seconds = max(0, int((unix_time(until) if until else time.time()) - unix_time(since)))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
