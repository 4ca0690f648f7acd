"""Restarts child processes that exit, and stops them in dependency order."""

import asyncio
import time
from collections.abc import Callable, Iterable

from muster.errors import MusterError
from muster.local.children import Child, stop_all
from muster.runtime import logs
from muster.runtime.backoff import backoff

TICK_SECONDS = 0.2
STABLE_SECONDS = 30  # A child that runs this long has its crash count reset.
CRASH_LOOP_THRESHOLD = 3


class Restarter:
    def __init__(self) -> None:
        self._layers: dict[Child, int] = {}
        self._crashes: dict[Child, int] = {}
        self._restart_at: dict[Child, float] = {}

    def start(self, child: Child, layer: int) -> None:
        """Starts the child unless it is managed already. It depends on lower layers, and is stopped before them."""
        if child not in self._layers:
            child.start()
            self._layers[child] = layer
            logs.info("started", program=child.name, pid=child.pid)

    def stop(self, child: Child) -> None:
        for table in (self._layers, self._crashes, self._restart_at):
            table.pop(child, None)
        stop_all([child])

    def stop_everything(self) -> None:
        for layer in sorted(set(self._layers.values()), reverse=True):
            stop_all([child for child, child_layer in self._layers.items() if child_layer == layer])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for child in self._layers:
                child.trim_log()
                if not child.alive:
                    self._restart_when_due(child)

    async def fail_on_crash_loop(self, children: Callable[[], Iterable[Child]]) -> None:
        """Raises once one of the children has crashed several times in a row, so that waiting for it ends."""
        before = dict(self._crashes)
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for child in children():
                if self._crashes.get(child, 0) - before.get(child, 0) >= CRASH_LOOP_THRESHOLD:
                    raise MusterError(
                        f"{child.name} keeps stopping: {child.last_log_line()}\nSee {child.log}"
                    )

    def _restart_when_due(self, child: Child) -> None:
        now = time.monotonic()
        if child not in self._restart_at:
            crashes = 1 if now - child.started_at > STABLE_SECONDS else self._crashes.get(child, 0) + 1
            self._crashes[child], self._restart_at[child] = crashes, now + backoff(crashes, 0.2, 10)
            logs.warning(
                "child has stopped; restarting", program=child.name, last_log_line=child.last_log_line()
            )
        elif now >= self._restart_at[child]:
            del self._restart_at[child]
            try:
                child.start()
            except MusterError as error:
                logs.failure("cannot restart", error, program=child.name)
