"""A clock that tests move forward, in place of waiting for timers or patching their constants."""

import asyncio
import contextvars
import time

from muster.clock import Clock, current
from muster.runtime.controller import Controller
from tests.support.waiting import WAIT_SECONDS, eventually


class MovableClock(Clock):
    """Runs at real speed, since the API servers do, and jumps ahead on request."""

    def __init__(self):
        self.offset = 0
        self._timers = set()

    def now(self):
        return time.time() + self.offset

    def monotonic(self):
        return time.monotonic() + self.offset

    def call_later(self, seconds, callback):
        return _Timer(self, seconds, callback)

    def advance(self, seconds):
        """Timers that become due fire in order, on the event loop's next turn."""
        self.offset += seconds
        for timer in sorted(self._timers, key=lambda timer: timer.due):
            timer.schedule()

    async def advance_until(self, check, step, timeout=WAIT_SECONDS):
        """`eventually`, with a jump before each check. For a timer that may not have been set yet."""

        def stepped():
            self.advance(step)
            return check()

        return await eventually(stepped, timeout, pause=0.05)


def _less_jumps(reconcile):
    """Wraps a reconcile, so that a jump while it runs counts towards the delay that it returns.

    A test sees a status before the reconcile that wrote it ends, and the timer would be late by the whole jump.
    """

    async def wrapped(*arguments):
        before = getattr(current(), "offset", 0)
        delay = await reconcile(*arguments)
        return delay and delay - (getattr(current(), "offset", 0) - before)

    return wrapped


Controller._reconcile_with_timeout = _less_jumps(Controller._reconcile_with_timeout)


class _Timer:
    def __init__(self, clock, seconds, callback):
        self.due = clock.monotonic() + seconds
        self._clock, self._callback, self._handle = clock, callback, None
        # The callback keeps the clock of whoever set the timer, which may not be that of whoever advances it.
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        clock._timers.add(self)
        self.schedule()

    def schedule(self):
        if self._handle:
            self._handle.cancel()
        # Negative for an overdue timer, which keeps those in order.
        seconds = self.due - self._clock.monotonic()
        self._handle = self._loop.call_later(seconds, self._fire, context=self._context)

    def cancel(self):
        self._clock._timers.discard(self)
        self._handle.cancel()

    def _fire(self):
        self._clock._timers.discard(self)
        self._callback()
