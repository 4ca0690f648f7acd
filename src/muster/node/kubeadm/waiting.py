"""Waiting for a node or its cluster to reach a state. It supervises real processes, so it uses real time."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from muster.errors import MusterError
from muster.node.actions import ActionRefused


async def wait_until_resolved(
    problem: Callable[[], Awaitable[str]], seconds: float, pause: float = 1
) -> None:
    """Polls until `problem` returns "". On timeout, it fails with the last problem."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = await problem()
        except ActionRefused:
            raise
        except MusterError as error:
            found = str(error)
        if not found:
            return
        if time.monotonic() >= deadline:
            raise MusterError(f"after {seconds:g} s, {found}")
        await asyncio.sleep(pause)
