"""Seeing the moment at which objects reach a state. A poll would blur it, and load the server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic

from muster.api.meta import Resource, T
from muster.kube.client import Client
from muster.runtime.informer import Informer
from tests.support.waiting import eventually


class Matches(Generic[T]):
    """The keys of the objects that pass a test."""

    def __init__(self, test: Callable[[T], object]) -> None:
        self.keys: set[str] = set()
        self._test = test
        self._changed = asyncio.Event()

    async def number(self, wanted: int) -> None:
        while len(self.keys) != wanted:
            await self._changed.wait()
            self._changed.clear()

    def update(self, old: T | None, new: T | None) -> None:
        if old:
            self.keys.discard(old.key)
        if new and self._test(new):
            self.keys.add(new.key)
        self._changed.set()


@asynccontextmanager
async def watching(
    client: Client,
    resource: Resource[T],
    test: Callable[[T], object] = lambda _: True,
    namespace: str = "",
    name: str = "",
) -> AsyncIterator[Matches[T]]:
    """The watch is open by the time the block begins."""
    informer, matches = Informer(client, resource, namespace, name=name), Matches(test)
    informer.listen(matches.update)
    task = asyncio.create_task(informer.run())
    try:
        await eventually(lambda: informer.synced.is_set() and informer.unbroken_since is not None)
        yield matches
    finally:
        task.cancel()
        await asyncio.wait([task])
