"""Copies the logs of tasks from their nodes to this process's output."""

import codecs
from collections.abc import Callable
from typing import TextIO

from muster import clock
from muster.admin.nodes.operation_logs import LogCursor, LogReader
from muster.admin.nodes.operations import OperationWatch
from muster.api.operation import NodeTask
from muster.bus.link import NoReply
from muster.cli.output import note, plain

POLL_SECONDS = 0.1


def log_writer(file: TextIO) -> Callable[[bytes], None]:
    """A pipe or file gets the exact bytes. On a terminal, control characters are escaped."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def copy(data: bytes) -> None:
        if file.isatty():
            file.write(plain(decoder.decode(data).replace("\r\n", "\n"), lines=True))
        else:
            file.buffer.write(data)
        file.flush()

    return copy


async def copy_new_output(reader: LogReader, cursor: LogCursor, write: Callable[[bytes], None]) -> None:
    async for dropped, data in reader.read_new(cursor):
        if dropped:
            note(f"[{dropped} bytes are missing: the node keeps only the start and the end of a long log]")
        write(data)


async def follow_logs(
    reader: LogReader, watch: OperationWatch, cursors: list[tuple[LogCursor, Callable[[bytes], None]]]
) -> NodeTask:
    """Copies logs of one task until it has ended. Until then, an unreachable node is retried."""
    task, warned, deadline = cursors[0][0].task, False, None
    while True:
        task = watch.current(task)  # Before reading, so that nothing can be written after the last read.
        try:
            for cursor, write in cursors if task.status.start_time else ():
                await copy_new_output(reader, cursor, write)
            if task.ended:
                return task
        except NoReply as error:
            if task.ended and clock.monotonic() > (deadline := deadline or clock.monotonic() + 3):
                raise
            if not warned and not task.ended:
                note(f"{error}; waiting")
            warned = True
        await watch.wait_for_change(POLL_SECONDS)
