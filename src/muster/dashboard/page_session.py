"""The state of one open page in one browser tab."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote

from muster.dashboard.elements import address
from muster.dashboard.store import HubStore


class Runnable(Protocol):
    def run(self) -> Coroutine[Any, Any, None]: ...


Worker = TypeVar("Worker", bound=Runnable)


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
        return self

    async def __aexit__(self, *_: object) -> None:
        self.store.watchers.discard(self.changed)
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
