"""A queue of keys. A key waits at most once, and is never with two workers at a time."""

import asyncio
from functools import partial

from muster import clock
from muster.runtime import metrics


class KeyQueue:
    """`name` labels its metrics."""

    def __init__(self, name: str) -> None:
        self._clock = clock.current()
        self._ready: asyncio.Queue[tuple[str, float]] = (
            asyncio.Queue()
        )  # With the time at which it was added.
        self._wanted: set[str] = set()
        self._busy: dict[str, float] = {}  # Since when.
        self._timers: dict[str, tuple[float, clock.Timer]] = {}  # With the time at which it is due.
        self._emptied = asyncio.Event()
        self._adds, self._waits = metrics.QUEUE_ADDS.labels(name), metrics.QUEUE_SECONDS.labels(name)

    def __len__(self) -> int:
        return self._ready.qsize()

    def add(self, key: str) -> None:
        """If a worker has the key, it is queued again when that worker is done."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._put(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Of several delays the earliest counts. Any reconcile that starts sooner cancels it."""
        # Timers can fire a tick early, and a reconcile that runs before its deadline finds nothing to do.
        seconds = max(seconds, 0) + 0.002
        due = self._clock.monotonic() + seconds
        if key in self._timers:
            if self._timers[key][0] <= due:
                return
            self._cancel_timer(key)
        self._timers[key] = due, self._clock.call_later(seconds, partial(self._timer_fired, key))

    async def take(self) -> str:
        key, added = await self._ready.get()
        self._wanted.remove(key)
        self._busy[key] = now = self._clock.monotonic()
        self._waits.observe(now - added)
        if key in self._timers:
            self._cancel_timer(key)
        return key

    async def caught_up(self) -> None:
        """Waits for the first moment at which no key waits or is with a worker."""
        if self._wanted or self._busy:
            self._emptied.clear()
            await self._emptied.wait()

    def done(self, key: str) -> None:
        del self._busy[key]
        if key in self._wanted:
            self._put(key)
        elif not (self._wanted or self._busy):
            self._emptied.set()

    def longest_running(self) -> float:
        """The seconds for which a worker has had the key that was taken first."""
        now = self._clock.monotonic()
        return now - min(self._busy.values(), default=now)

    def close(self) -> None:
        for key in list(self._timers):
            self._cancel_timer(key)

    def _put(self, key: str) -> None:
        self._adds.inc()
        self._ready.put_nowait((key, self._clock.monotonic()))

    def _cancel_timer(self, key: str) -> None:
        self._timers.pop(key)[1].cancel()

    def _timer_fired(self, key: str) -> None:
        del self._timers[key]
        self.add(key)
