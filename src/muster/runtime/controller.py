"""The loop around `reconcile`: workers, retries, logs and metrics."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from muster.api.meta import Object, T
from muster.errors import MusterError, TerminalError
from muster.kube.errors import Conflict, retry_after
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.runtime.queue import FairQueue, KeyQueue
from muster.runtime.tasks import race

MAX_RETRY_SECONDS = 30
STALL_SECONDS = 0.1  # A fair controller adds a worker when none has come free for this long.
MAX_EXTRA_WORKERS = 64


class Controller(ABC):
    """The base of every controller. A subclass sets `name`, calls `watch` in `__init__` and implements `reconcile`."""

    name: str
    workers = 8
    # Seconds after which a reconcile is cancelled and retried, so that it frees its worker.
    timeout: float = 600
    # At startup, an urgent controller syncs its caches and drains its queue before the other caches are listed.
    urgent = False
    # For keys in teams' namespaces. They take turns, and one whose reconciles hold every worker blocks no other.
    fair = False

    def __init__(self) -> None:
        self.queue = FairQueue(self.name) if self.fair else KeyQueue(self.name)
        self.caches: list[Informer[Any]] = []
        self._failures: dict[str, int] = {}

    @abstractmethod
    async def reconcile(self, key: str) -> float | None:
        """Brings one key to its desired state. Returns the seconds after which to requeue it, or None.

        After an exception the key is retried with backoff. After a TerminalError it waits for a watch event.
        """

    def needs(self, informer: Informer[T]) -> Informer[T]:
        """Makes reconciles wait until this cache has synced."""
        self.caches.append(informer)
        return informer

    def watch(
        self,
        informer: Informer[T],
        keys: Callable[[T], Iterable[str]] = lambda obj: [obj.key],
        *,
        when: Callable[[T], Any] | None = None,
    ) -> Informer[T]:
        """Waits for the cache to sync, and queues `keys` of the old and the new object on each change.

        With `when`, an update counts only if it changes what that function returns.
        """
        self.follow(informer, keys, when=when)
        return self.needs(informer)

    def follow(
        self,
        cache: Cache[T],
        keys: Callable[[T], Iterable[str]],
        *,
        when: Callable[[T], Any] | None = None,
    ) -> None:
        """Like `watch`, without waiting for the cache to sync."""

        def changed(old: T | None, new: T | None) -> None:
            # An old object that these functions fail on must not hide the update that fixes it.
            if when and old and new:
                after = when(new)
                with suppress(Exception):
                    if when(old) == after:
                        return
            with suppress(Exception):
                queue_keys_of(old)
            queue_keys_of(new)

        def queue_keys_of(obj: T | None) -> None:
            for key in keys(obj) if obj else ():
                self.queue.add(key)

        cache.listen(changed)

    async def wait_until_synced(self) -> None:
        for informer in self.caches:
            await informer.synced.wait()

    async def run(self) -> None:
        depth = metrics.QUEUE_DEPTH.labels(self.name)
        depth.set_function(self.queue.__len__)
        metrics.LONGEST_RECONCILE.labels(self.name).set_function(self.queue.longest_running)
        metrics.RECONCILE_TIMEOUTS.labels(
            self.name
        )  # Prometheus sees no increase unless a counter starts at 0.
        try:
            await self.wait_until_synced()
            extra = [self._add_workers(self.queue)] if isinstance(self.queue, FairQueue) else []
            await race(*(self._run_worker() for _ in range(self.workers)), *extra)
        finally:
            self.queue.close()
            depth.set_function(lambda: 0)  # A replica that has lost its lease has no backlog.

    async def _add_workers(self, queue: FairQueue) -> None:
        """An extra worker serves only namespaces that have none, and ends when no such namespace waits."""
        slots = asyncio.Semaphore(MAX_EXTRA_WORKERS)
        async with asyncio.TaskGroup() as workers:
            while await slots.acquire():
                await queue.stalled(STALL_SECONDS)
                workers.create_task(self._run_worker(queue.has_unserved)).add_done_callback(
                    lambda _: slots.release()
                )

    async def _run_worker(self, is_needed: Callable[[], bool] = lambda: True) -> None:
        durations = metrics.RECONCILE_SECONDS.labels(self.name)
        counters = {
            result: metrics.RECONCILES.labels(self.name, result) for result in ("ok", "terminal", "error")
        }
        while is_needed():
            key = await self.queue.take()
            started = time.monotonic()
            try:
                delay, result = await self._reconcile_with_timeout(key), "ok"
                self._failures.pop(key, None)
            except TerminalError as error:
                logs.failure("reconcile failed; waiting for a change", error, controller=self.name, key=key)
                delay, result = None, "terminal"
                self._failures.pop(key, None)
            except Exception as error:
                delay, result = self._retry_delay(key, error), "error"
            finally:
                self.queue.done(key)
            if delay is not None:
                self.queue.add_after(key, delay)
            durations.observe(time.monotonic() - started)
            counters[result].inc()
            await asyncio.sleep(0)  # Reconciles that make no request must not starve watches and heartbeats.

    async def _reconcile_with_timeout(self, key: str) -> float | None:
        # On the loop's clock, so that a test that moves `muster.clock` cancels no request in flight.
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await self.reconcile(key)
        except TimeoutError:
            if not limit.expired():
                raise
            metrics.RECONCILE_TIMEOUTS.labels(self.name).inc()
            raise MusterError(f"the reconcile timed out after {self.timeout:g} s") from None

    def _retry_delay(self, key: str, error: Exception) -> float:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, Conflict) or failures > 5:  # A few conflicts are routine.
            logs.failure("reconcile failed; retrying", error, controller=self.name, key=key)
        return max(backoff(failures, 0.02, MAX_RETRY_SECONDS), retry_after(error))


def namespace_of(obj: Object) -> list[str]:
    """A `keys` function for `watch` that maps an object in a cluster's namespace to that cluster."""
    return [obj.metadata.namespace]
