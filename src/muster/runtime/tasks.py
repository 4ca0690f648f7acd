"""Running coroutines side by side, so that every task has an owner."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from muster import clock

Item = TypeVar("Item")
Result = TypeVar("Result")


async def gather_all(*work: Awaitable[Result]) -> list[Result]:
    """Lets all finish, then raises the first failure. No write is left in flight or cut short."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


async def map_concurrently(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], limit: int = 16
) -> list[Result]:
    """`gather_all` over many items, with at most `limit` under way."""
    slots = asyncio.Semaphore(limit)

    async def limited(item: Item) -> Result:
        async with slots:
            return await function(item)

    return await gather_all(*map(limited, items))


async def race(*work: Coroutine[Any, Any, Result]) -> Result:
    """Runs all until one ends, cancels the others and waits for them. Its result or failure is ours."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended = [task for task in tasks if task in done]
        # Of several that end at once, a success must not hide a failure.
        return next((task for task in ended if task.cancelled() or task.exception()), ended[0]).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def pause(wake: asyncio.Event, seconds: float | None) -> None:
    """Sleeps until the event is set or the time is up, and clears the event."""
    with suppress(TimeoutError):
        async with clock.timeout(seconds):
            await wake.wait()
    wake.clear()
