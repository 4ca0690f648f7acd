"""One browser looking at one address."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote

from muster.dashboard.markup import address
from muster.dashboard.store import Store


class Follower(Protocol):
    def run(self) -> Coroutine[Any, Any, None]: ...


Kept = TypeVar("Kept", bound=Follower)


class Visit:
    """Use with `async with`. `changed` is set whenever the page may look different."""

    def __init__(self, store: Store, at: str) -> None:
        path, _, query = at.removeprefix("#").partition("?")
        self.store, self.changed = store, asyncio.Event()
        self.path = [unquote(part) for part in path.split("/") if part]
        self.query = dict(parse_qsl(query))
        self._following: dict[str, tuple[Hashable, Any, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> "Visit":
        self.store.watchers.add(self.changed)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.store.watchers.discard(self.changed)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def get(self, parameter: str) -> str:
        return self.query.get(parameter, "")

    def number(self, parameter: str) -> int | None:
        text = self.get(parameter)
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def but(self, changes: dict[str, str]) -> str:
        """This address with other parameters. An empty one is left out."""
        return address(*self.path, **(self.query | changes))

    def follow(self, role: str, subject: Hashable, make: Callable[[], Kept]) -> Kept:
        """Runs something that only this page needs, until the visit ends or the role has another subject."""
        known = self._following.get(role)
        if known is None or known[0] != subject:
            if known:
                known[2].cancel()
            follower = make()
            known = self._following[role] = subject, follower, asyncio.create_task(follower.run())
            self._tasks.add(known[2])
        if known[2].done():
            known[2].result()  # Its failure is the page's.
        found: Kept = known[1]
        return found
