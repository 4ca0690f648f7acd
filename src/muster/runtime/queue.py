"""A controller's work queue. A key is queued at most once, and is never processed by two workers at a time."""

import asyncio
from functools import partial

from muster import clock
from muster.runtime import metrics


class KeyQueue:
    """`name` labels its metrics. It keeps the clock that is current when it is created."""

    def __init__(self, name: str) -> None:
        self._clock = clock.current()
        self._ready: asyncio.Queue[tuple[str, float]] = asyncio.Queue()  # With the time it was queued.
        self._dirty: set[str] = set()  # Keys that need a reconcile which has not started yet.
        self._processing: dict[str, float] = {}  # With the time a worker took it.
        self._timers: dict[str, tuple[float, clock.Timer]] = {}  # With the time it is due.
        self._idle = asyncio.Event()
        self._adds, self._waits = metrics.QUEUE_ADDS.labels(name), metrics.QUEUE_SECONDS.labels(name)

    def __len__(self) -> int:
        return self._ready.qsize()

    def add(self, key: str) -> None:
        """If a worker has the key, it is queued again when that worker is done."""
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._processing:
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
        self._dirty.remove(key)
        self._processing[key] = now = self._clock.monotonic()
        self._waits.observe(now - added)
        if key in self._timers:
            self._cancel_timer(key)
        return key

    async def caught_up(self) -> None:
        """Waits for the first moment at which no key is queued or being processed."""
        if self._dirty or self._processing:
            self._idle.clear()
            await self._idle.wait()

    def done(self, key: str) -> None:
        del self._processing[key]
        if key in self._dirty:
            self._put(key)
        elif not (self._dirty or self._processing):
            self._idle.set()

    def longest_running(self) -> float:
        """The age in seconds of the oldest reconcile that is still running, or 0."""
        now = self._clock.monotonic()
        return now - min(self._processing.values(), default=now)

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
