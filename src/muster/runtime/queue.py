"""A controller's work queue. A key is queued at most once, and is never processed by two workers at a time."""

import asyncio
from collections import Counter, deque
from functools import partial

from muster import clock
from muster.api.meta import split_key
from muster.runtime import metrics

_Entry = tuple[str, float]  # A key, with the time it was queued.


class KeyQueue:
    """`name` labels its metrics. It keeps the clock that is current when it is created."""

    def __init__(self, name: str) -> None:
        self._clock = clock.current()
        self._ready: asyncio.Queue[_Entry] = asyncio.Queue()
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


class _NamespaceTurns:
    """The ready keys of a FairQueue, with the methods that asyncio.Queue uses of its deque."""

    def __init__(self) -> None:
        self.running: Counter[str] = Counter()  # By namespace.
        self.taken = self._length = 0
        self._waiting: dict[str, deque[_Entry]] = {}  # By namespace, in the order of their turns.

    def __len__(self) -> int:
        return self._length

    def unserved(self) -> str | None:
        """The first namespace that has keys waiting and none being processed."""
        return next((namespace for namespace in self._waiting if namespace not in self.running), None)

    def append(self, entry: _Entry) -> None:
        self._waiting.setdefault(split_key(entry[0])[1], deque()).append(entry)
        self._length += 1

    def popleft(self) -> _Entry:
        if (namespace := self.unserved()) is None:
            namespace = next(iter(self._waiting))
        entries = self._waiting.pop(namespace)
        if len(entries) > 1:
            self._waiting[namespace] = entries
        self._length -= 1
        self.taken += 1
        self.running[namespace] += 1
        return entries.popleft()


class _TurnQueue(asyncio.Queue[_Entry]):
    def _init(self, maxsize: int) -> None:
        self.turns = self._queue = _NamespaceTurns()


class FairQueue(KeyQueue):
    """Namespaces take turns, and one that has no worker goes first."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ready = ready = _TurnQueue()
        self._turns, self._changed = ready.turns, asyncio.Event()

    def has_unserved(self) -> bool:
        """Whether the next key is from a namespace that has no worker."""
        return self._turns.unserved() is not None

    async def stalled(self, seconds: float) -> None:
        """Waits until such a key is next, and no worker has come free for that long."""
        while True:
            self._changed.clear()
            if not self.has_unserved():
                await self._changed.wait()
            taken = self._turns.taken
            await asyncio.sleep(seconds)
            if self._turns.taken == taken and self.has_unserved():
                return

    def done(self, key: str) -> None:
        running, namespace = self._turns.running, split_key(key)[1]
        running[namespace] -= 1
        if not running[namespace]:
            del running[namespace]
        self._changed.set()
        super().done(key)

    def _put(self, key: str) -> None:
        self._changed.set()
        super()._put(key)
