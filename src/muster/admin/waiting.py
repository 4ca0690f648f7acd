"""Watches objects until a caller's condition holds or the time is up."""

import asyncio
from collections.abc import Callable

from muster import clock
from muster.api.meta import T
from muster.errors import MusterError
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

RECHECK_SECONDS = 0.5


class WaitTimeout(MusterError):
    def __init__(self, timeout: float, detail: str) -> None:
        self.summary = f"not done after {timeout:g} s"
        super().__init__(f"{self.summary}: {detail}")


async def watch_until(informer: Informer[T], obstacle: Callable[[], str], timeout: float) -> None:
    """Runs the informer until `obstacle`, which reads it, returns nothing."""
    changed, deadline = asyncio.Event(), clock.monotonic() + timeout
    informer.listen(lambda *_: changed.set())

    async def watch() -> None:
        while cause := obstacle() if informer.synced.is_set() else "the hub has not answered":
            if clock.monotonic() > deadline:
                raise WaitTimeout(timeout, str(informer.error or cause))
            await pause(changed, RECHECK_SECONDS)

    await race(watch(), informer.run())
