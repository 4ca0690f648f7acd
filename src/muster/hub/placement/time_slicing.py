"""Shares the event loop during a long computation, so that one placement's slow CEL delays no other."""

from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from muster import clock

SLICE_SECONDS = 0.01

Item = TypeVar("Item")


async def time_sliced(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Yields the items, and lets other tasks run whenever the loop has used up a slice."""
    began = clock.monotonic()
    for item in items:
        yield item
        if (spent := clock.monotonic() - began) > SLICE_SECONDS:
            await clock.sleep(spent - SLICE_SECONDS)  # Other tasks get back the time that it ran over.
            began = clock.monotonic()
