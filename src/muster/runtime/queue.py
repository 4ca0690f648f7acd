"""A queue of keys. A key waits at most once, and is never with two workers at a time."""

import asyncio


class KeyQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._emptied = asyncio.Event()

    def __len__(self) -> int:
        return self._ready.qsize()

    def add(self, key: str) -> None:
        """If a worker has the key, it comes round again when that worker is done."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Of several delays the earliest counts. Any pass that starts sooner cancels it."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        # Timers can fire a tick early, and a pass that runs before its deadline finds nothing to do.
        self._timers[key] = loop.call_later(max(seconds, 0) + 0.002, self._due, key)

    async def take(self) -> str:
        key = await self._ready.get()
        self._wanted.remove(key)
        self._busy.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    async def caught_up(self) -> None:
        """Waits for the first moment at which no key waits or is with a worker."""
        if self._wanted or self._busy:
            self._emptied.clear()
            await self._emptied.wait()

    def done(self, key: str) -> None:
        self._busy.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)
        elif not (self._wanted or self._busy):
            self._emptied.set()

    def close(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _due(self, key: str) -> None:
        del self._timers[key]
        self.add(key)
