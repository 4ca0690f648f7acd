"""The clock that Muster's logic reads. Tests substitute one that they can move forward.

Timeouts on real I/O, such as a request's, stay on the event loop's own clock. Never compare a time from here
with one from `time.monotonic` or `loop.time`: they differ once a test has moved the clock.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The system's clock."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, callback)


_SYSTEM = Clock()
_current = ContextVar("clock", default=_SYSTEM)


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    """Tasks that are started inside the block keep this clock."""
    token = _current.set(clock)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Clock:
    return _current.get()


def now() -> float:
    """Unix time."""
    return _current.get().now()


def monotonic() -> float:
    return _current.get().monotonic()


async def sleep(seconds: float) -> None:
    elapsed = asyncio.Event()
    timer = _current.get().call_later(seconds, elapsed.set)
    try:
        await elapsed.wait()
    finally:
        timer.cancel()


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """`asyncio.timeout`, on this clock."""
    async with asyncio.timeout(None) as limit:
        # A deadline in the past expires on the loop's next turn, unless the block has exited by then.
        timer = None if seconds is None else _current.get().call_later(seconds, lambda: limit.reschedule(0))
        try:
            yield
        finally:
            if timer:
                timer.cancel()
