"""Shares the processor among namespaces, so that one team's long computation holds up neither others nor the leases.

A computation starts on the event loop, where nearly all end. One that takes too long is stopped at a `checkpoint`,
and starts again in a thread of its own, at the pace of its namespace's budget. So it must be safe to repeat, and to
run beside the event loop. No thread exists at rest.

Everything here is in real time, because it measures the processor.
"""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import NoReturn

from muster.runtime import metrics
from muster.runtime.tasks import Result, race

INLINE_SECONDS = 0.025  # For a computation on the event loop, and for all that start in one turn of the loop.
BURST_SECONDS = 1.0  # What a namespace may use in a thread at full speed.
THREAD_SHARE = 0.5  # Of one core, for all namespaces that have used their burst, in equal parts.
SLICE_SECONDS = 0.004  # A thread holds the interpreter's lock for this long between pauses.

_on_checkpoint: ContextVar[Callable[[], None] | None] = ContextVar("on_checkpoint", default=None)


class Abandoned(Exception):
    """The computation's result is not wanted any more."""


class _Stop(BaseException):
    """Unwinds a computation, past any of its own handlers."""


def checkpoint() -> None:
    """Call this every few milliseconds of a long computation. Outside a `CpuJob` it does nothing."""
    if callback := _on_checkpoint.get():
        callback()


class _NamespaceBudget:
    """A token bucket of processor time. A namespace has one thread at a time."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.users = 0
        self._balance, self._updated = BURST_SECONDS, time.monotonic()

    def charge(self, seconds: float, rate: float) -> float:
        """Returns how long to pause."""
        now = time.monotonic()
        self._balance = min(self._balance + (now - self._updated) * rate, BURST_SECONDS) - seconds
        self._updated = now
        return max(-self._balance / rate, 0)

    def is_at_rest(self) -> bool:
        return not self.users and time.monotonic() - self._updated > BURST_SECONDS / THREAD_SHARE


class CpuShares:
    """One for each process."""

    def __init__(self) -> None:
        self._spent = 0.0  # On the event loop, in this round.
        self._round_due = False
        self._waiters: list[tuple[str, asyncio.Future[None]]] = []
        self._waiting = 0  # Also those that have been woken, and have yet to run.
        self._last_turn: dict[str, int] = {}  # While any wait.
        self._turns = itertools.count(1)
        self._budgets: dict[str, _NamespaceBudget] = {}
        self._threads = 0

    async def turn(self, namespace: str) -> None:
        """Returns at once unless computations fill the event loop. Then the namespaces take turns."""
        if self._waiting or self._spent >= INLINE_SECONDS:
            self._waiting += 1
            try:
                await self._next_round(namespace)
                while self._spent >= INLINE_SECONDS:
                    await self._next_round(namespace)
            finally:
                self._waiting -= 1
        if self._waiting:
            self._last_turn[namespace] = next(self._turns)
        else:
            self._last_turn.clear()

    def inline(self, work: Callable[[], Result], seconds: float) -> Result:
        """Raises _Stop once it has used that much processor time."""
        started, used = time.perf_counter(), time.thread_time()

        def stop_if_late() -> None:
            # The first clock is cheaper to read, and the second does not count time that another process took.
            if time.perf_counter() - started > seconds and time.thread_time() - used > seconds:
                raise _Stop

        token = _on_checkpoint.set(stop_if_late)
        try:
            return work()
        finally:
            _on_checkpoint.reset(token)
            self._spent += time.thread_time() - used
            self._schedule_round()

    async def in_thread(self, namespace: str, work: Callable[[], Result]) -> Result:
        """If this is cancelled, the thread ends at its next checkpoint."""
        self._budgets = {name: budget for name, budget in self._budgets.items() if not budget.is_at_rest()}
        budget = self._budgets.setdefault(namespace, _NamespaceBudget())
        budget.users += 1
        try:
            async with budget.lock:
                stop, executor = threading.Event(), ThreadPoolExecutor(1, "computation")
                self._threads += 1
                try:
                    return await asyncio.wrap_future(
                        executor.submit(self._paced, namespace, budget, work, stop)
                    )
                finally:
                    self._threads -= 1
                    stop.set()
                    executor.shutdown(wait=False)
        finally:
            budget.users -= 1

    def _paced(
        self, namespace: str, budget: _NamespaceBudget, work: Callable[[], Result], stop: threading.Event
    ) -> Result:
        counter = metrics.THREAD_CPU_SECONDS.labels(namespace)
        due, used = time.perf_counter() + SLICE_SECONDS, time.thread_time()

        def charge() -> float:
            nonlocal used
            before, used = used, time.thread_time()
            counter.inc(used - before)
            return budget.charge(used - before, THREAD_SHARE / max(self._threads, 1))

        def pace() -> None:
            nonlocal due
            if time.perf_counter() >= due:
                if stop.wait(charge()):
                    raise _Stop
                due = time.perf_counter() + SLICE_SECONDS

        _on_checkpoint.set(pace)
        try:
            return work()
        finally:
            charge()

    async def _next_round(self, namespace: str) -> None:
        woken = asyncio.get_running_loop().create_future()
        self._waiters.append((namespace, woken))
        self._schedule_round()
        await woken

    def _schedule_round(self) -> None:
        if not self._round_due:
            self._round_due = True
            asyncio.get_running_loop().call_soon(self._start_round)

    def _start_round(self) -> None:
        if (overrun := self._spent - 2 * INLINE_SECONDS) > 0:  # Other tasks get that time back.
            self._spent = INLINE_SECONDS
            asyncio.get_running_loop().call_later(overrun, self._start_round)
            return
        waiters, self._waiters, self._spent, self._round_due = self._waiters, [], 0, False
        for _, woken in sorted(waiters, key=lambda waiter: self._last_turn.get(waiter[0], 0)):
            if not woken.done():
                woken.set_result(None)


class CpuJob:
    """The computations of one reconcile. After `abandon`, they raise Abandoned."""

    def __init__(self, shares: CpuShares, namespace: str) -> None:
        self._shares, self._namespace = shares, namespace
        self._abandoned = asyncio.Event()

    def abandon(self) -> None:
        self._abandoned.set()

    def raise_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise Abandoned

    async def run(self, work: Callable[[], Result]) -> Result:
        await self.turn()
        return await self.compute(work)

    async def turn(self) -> None:
        await self._shares.turn(self._namespace)

    async def compute(self, work: Callable[[], Result], inline_seconds: float = INLINE_SECONDS) -> Result:
        """For a caller that has just had its `turn`. No other task runs meanwhile, unless the work is too long."""
        self.raise_if_abandoned()
        try:
            return self._shares.inline(work, inline_seconds)
        except _Stop:
            pass
        return await race(self._shares.in_thread(self._namespace, work), self._raise_when_abandoned())

    async def _raise_when_abandoned(self) -> NoReturn:
        await self._abandoned.wait()
        raise Abandoned
