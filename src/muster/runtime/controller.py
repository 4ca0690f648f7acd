"""The loop around `reconcile`: workers, retries, logs and metrics."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from muster.api.meta import Object, T
from muster.errors import MusterError, TerminalError
from muster.kube.errors import Conflict
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.runtime.queue import KeyQueue
from muster.runtime.tasks import race

MAX_RETRY_SECONDS = 30


class Controller(ABC):
    """Subclasses name themselves, call `watch` as they are made, and write `reconcile`."""

    name: str
    workers = 8
    timeout: float = (
        600  # Seconds after which a reconcile is cancelled and retried, so that it frees its worker.
    )
    urgent = False  # At the start it fills its caches and works off its queue before others fill theirs.

    def __init__(self) -> None:
        self.queue = KeyQueue(self.name)
        self.caches: list[Informer[Any]] = []
        self._failures: dict[str, int] = {}

    @abstractmethod
    async def reconcile(self, key: str) -> float | None:
        """Makes the world right for one key. Returns the seconds until it is due again.

        An exception has it retried with backoff, unless it is a TerminalError.
        """

    def needs(self, informer: Informer[T]) -> Informer[T]:
        """No pass runs until this cache is filled."""
        self.caches.append(informer)
        return informer

    def watch(
        self,
        informer: Informer[T],
        keys: Callable[[T], Iterable[str]] = lambda obj: [obj.key],
        *,
        when: Callable[[T], Any] | None = None,
    ) -> Informer[T]:
        """Needs the cache, and queues `keys` of the old and the new object on each change.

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
        delay_new: float = 0,
    ) -> None:
        """Like `watch`, for a cache that passes can do without. A new object's keys wait `delay_new` seconds."""

        def changed(old: T | None, new: T | None) -> None:
            if delay_new and new and not old:
                for key in keys(new):
                    self.queue.add_after(key, delay_new)
                return
            # An old object that these functions fail on must not hide the change that repairs it.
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
        metrics.QUEUE_DEPTH.labels(self.name).set_function(self.queue.__len__)
        metrics.LONGEST_RECONCILE.labels(self.name).set_function(self.queue.longest_running)
        await self.wait_until_synced()
        try:
            await race(*(self._work() for _ in range(self.workers)))
        finally:
            self.queue.close()

    async def _work(self) -> None:
        seconds = metrics.PASS_SECONDS.labels(self.name)
        while True:
            key = await self.queue.take()
            began = time.monotonic()
            try:
                delay, result = await self._reconcile_in_time(key), "ok"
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
            seconds.observe(time.monotonic() - began)
            metrics.PASSES.labels(self.name, result).inc()
            await asyncio.sleep(0)  # Passes that need no request must not starve watches and heartbeats.

    async def _reconcile_in_time(self, key: str) -> float | None:
        # On the loop's clock, because the limit is on real requests that hang.
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await self.reconcile(key)
        except TimeoutError:
            if not limit.expired():
                raise
            metrics.RECONCILE_TIMEOUTS.labels(self.name).inc()
            raise MusterError(f"it was cancelled after {self.timeout:g} s") from None

    def _retry_delay(self, key: str, error: Exception) -> float:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, Conflict) or failures > 5:  # A few lost races are routine.
            logs.failure("reconcile failed; retrying", error, controller=self.name, key=key)
        return backoff(failures, 0.02, MAX_RETRY_SECONDS)


def namespace_of(obj: Object) -> list[str]:
    """The keys for `watch` where an object concerns the cluster that its namespace is named after."""
    return [obj.metadata.namespace]
