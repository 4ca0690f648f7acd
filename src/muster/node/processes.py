"""Terminates a task's processes: those of a command that ran too long, and those that a killed agent left."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

# In the environment of every command. Unlike a recorded process ID, it exists from the command's first
# instant, and can never come to mean another program.
TASK_VARIABLE = "MUSTER_TASK"


async def terminate_groups(groups: Set[int], grace_seconds: float) -> None:
    """Sends TERM, then KILL. Returns only when every process is gone, so nothing can overlap them."""
    groups = {group for group in groups if _send(group, signal.SIGTERM)}
    deadline, wait = time.monotonic() + grace_seconds, 0.005
    while groups and (groups := groups & {group for _, group in _processes()}):
        for group in groups:  # A stopped process acts on TERM only once it continues.
            _send(group, signal.SIGKILL if time.monotonic() >= deadline else signal.SIGCONT)
        await asyncio.sleep(wait := min(wait * 2, 0.25))


def groups_of(task_uid: str) -> set[int]:
    """The process groups in which something that the task started is still running."""
    mark, found = f"{TASK_VARIABLE}={task_uid}".encode(), set()
    for folder, group in _processes():
        with suppress(OSError):
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                found.add(group)
    return found - {0, os.getpgrp()}


def _send(group: int, number: signal.Signals) -> bool:
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return False
    except PermissionError:  # It has become another user's, so it can only be waited for.
        pass
    return True


def _processes() -> Iterator[tuple[Path, int]]:
    """Each live process's folder in /proc, and its process group."""
    for folder in Path("/proc").iterdir():
        if folder.name.isdecimal():
            with suppress(OSError, ValueError):
                state, _, group = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if state not in (b"Z", b"X"):
                    yield folder, int(group)
