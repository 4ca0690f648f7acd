"""The state of one open page in one browser tab."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote

from muster import clock
from muster.dashboard.elements import address
from muster.dashboard.store import HubStore
from muster.errors import MusterError


class Runnable(Protocol):
    def run(self) -> Coroutine[Any, Any, None]: ...


Worker = TypeVar("Worker", bound=Runnable)
Value = TypeVar("Value")


class PageSession:
    """Use with `async with`. `changed` is set whenever the page may look different."""

    def __init__(self, store: HubStore, location: str) -> None:
        path, _, query = location.removeprefix("#").partition("?")
        self.store, self.changed = store, asyncio.Event()
        self.path = [unquote(part) for part in path.split("/") if part]
        self.query = dict(parse_qsl(query))
        self._workers: dict[str, tuple[Hashable, Any, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> "PageSession":
        self.store.watchers.add(self.changed)
        self.store.probe.watchers.add(self.changed)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.store.watchers.discard(self.changed)
        self.store.probe.watchers.discard(self.changed)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def parameter(self, name: str) -> str:
        return self.query.get(name, "")

    def int_parameter(self, name: str) -> int | None:
        text = self.parameter(name)
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def address_with(self, changes: dict[str, str]) -> str:
        """This address with other parameters. An empty one is left out."""
        return address(*self.path, **(self.query | changes))

    def run_in_background(self, slot: str, subject: Hashable, make: Callable[[], Worker]) -> Worker:
        """Runs something that only this page needs, until the session ends or the slot has another subject."""
        running = self._workers.get(slot)
        if running is None or running[0] != subject:
            if running:
                running[2].cancel()
            worker = make()
            running = self._workers[slot] = subject, worker, asyncio.create_task(worker.run())
            self._tasks.add(running[2])
        if running[2].done():
            running[2].result()  # Raises its failure, so that the page shows it.
        found: Worker = running[1]
        return found

    def load(
        self, slot: str, subject: Hashable, read: Callable[[], Awaitable[Value]], every: float = 0
    ) -> "Loading[Value]":
        """Reads something in the background, once or again and again."""
        return self.run_in_background(slot, subject, lambda: Loading(read, every, self.changed.set))


class Loading(Generic[Value]):
    def __init__(
        self, read: Callable[[], Awaitable[Value]], every: float, notify: Callable[[], None]
    ) -> None:
        self._read, self._every, self._notify = read, every, notify
        self.value: Value | None = None
        self.problem = ""

    async def run(self) -> None:
        while True:
            try:
                self.value, self.problem = await self._read(), ""
            except MusterError as error:
                self.value, self.problem = None, str(error)
            finally:
                self._notify()
            if not self._every:
                return
            await clock.sleep(self._every)
