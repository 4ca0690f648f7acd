"""Keeps child processes running."""

import asyncio
import time
from collections.abc import Callable, Iterable

from muster.errors import MusterError
from muster.local.children import Child, stop_all
from muster.runtime import logs
from muster.runtime.backoff import backoff

TICK_SECONDS = 0.2
STEADY_SECONDS = 30  # A child that lives this long has its earlier deaths forgiven.
HOPELESS = 3


class Keeper:
    def __init__(self) -> None:
        self._layers: dict[Child, int] = {}
        self._deaths: dict[Child, int] = {}
        self._restart_at: dict[Child, float] = {}

    def start(self, child: Child, layer: int) -> None:
        """A child depends on those of lower layers, and is stopped before them."""
        if child not in self._layers:
            child.start()
            self._layers[child] = layer
            logs.info("started", program=child.name, pid=child.pid)

    def stop(self, child: Child) -> None:
        for table in (self._layers, self._deaths, self._restart_at):
            table.pop(child, None)
        stop_all([child])

    def stop_everything(self) -> None:
        for layer in sorted(set(self._layers.values()), reverse=True):
            stop_all([child for child, own in self._layers.items() if own == layer])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for child in self._layers:
                child.trim_log()
                if not child.alive:
                    self._revive(child)

    async def fail_if_hopeless(self, children: Callable[[], Iterable[Child]]) -> None:
        """Raises once one of them has died several times in a row, so that nobody waits for it in vain."""
        before = dict(self._deaths)
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for child in children():
                if self._deaths.get(child, 0) - before.get(child, 0) >= HOPELESS:
                    raise MusterError(f"{child.name} keeps stopping: {child.last_words()}\nSee {child.log}")

    def _revive(self, child: Child) -> None:
        now = time.monotonic()
        if child not in self._restart_at:
            deaths = 1 if now - child.started_at > STEADY_SECONDS else self._deaths.get(child, 0) + 1
            self._deaths[child], self._restart_at[child] = deaths, now + backoff(deaths, 0.2, 10)
            logs.warning("child has stopped; restarting", program=child.name, last_words=child.last_words())
        elif now >= self._restart_at[child]:
            del self._restart_at[child]
            try:
                child.start()
            except MusterError as error:
                logs.failure("cannot restart", error, program=child.name)
