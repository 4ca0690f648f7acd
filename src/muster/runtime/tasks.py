"""Runs coroutines concurrently, so that every task has an owner."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from muster import clock
from muster.errors import TerminalError

Item = TypeVar("Item")
Result = TypeVar("Result")


async def gather_all(*work: Awaitable[Result]) -> list[Result]:
    """Lets all finish, so that no write is left in flight or cancelled, and then raises the first failure.

    A TerminalError is raised only if nothing else failed, because it would stop the others from being retried.
    """
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    if failures := [result for result in results if isinstance(result, BaseException)]:
        raise next((error for error in failures if not isinstance(error, TerminalError)), failures[0])
    return results  # type: ignore[return-value]


async def map_concurrently(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], limit: int = 16
) -> list[Result]:
    """`gather_all` over many items, with at most `limit` running at a time."""
    slots = asyncio.Semaphore(limit)

    async def limited(item: Item) -> Result:
        async with slots:
            return await function(item)

    return await gather_all(*map(limited, items))


async def race(*work: Coroutine[Any, Any, Result]) -> Result:
    """Runs all until one ends, cancels the others and waits for them. Returns or raises as that one did."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended = [task for task in tasks if task in done]
        # Of several that end at once, a success must not hide a failure.
        return next((task for task in ended if task.cancelled() or task.exception()), ended[0]).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def supervised(check: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Runs `check` beside the block, whose failure ends the block. A block under a second costs no task."""
    loop, checks = asyncio.get_running_loop(), list[asyncio.Task[None]]()

    async def run() -> None:
        try:
            await check()
        except Exception:
            scope.reschedule(loop.time())
            raise

    timer = loop.call_later(1, lambda: checks.append(asyncio.create_task(run())))
    try:
        async with asyncio.timeout(None) as scope:
            yield
    except TimeoutError:
        if scope.expired():
            checks[0].result()
        raise
    finally:
        timer.cancel()
        for task in checks:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def pause(wake: asyncio.Event, seconds: float | None) -> None:
    """Sleeps until the event is set or the time is up, and clears the event."""
    with suppress(TimeoutError):
        async with clock.timeout(seconds):
            await wake.wait()
    wake.clear()
