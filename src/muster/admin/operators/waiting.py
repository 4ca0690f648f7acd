"""Polls a cluster until a step of an install, upgrade or uninstall has taken effect."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from muster import clock
from muster.errors import MusterError
from muster.kube.errors import Unreachable

POLL_SECONDS = 0.5
# A permanent failure must last this long, since it may be left over from before the command's change.
PERMANENT_FAILURE_SECONDS = 10


class Pending(NamedTuple):
    """Why a step has not taken effect yet."""

    message: str
    permanent: bool = False  # Waiting will not fix it.


class Waiter:
    """All waits of one command share its timeout. `report` gets each new progress message once."""

    def __init__(self, timeout: float, report: Callable[[str], None]) -> None:
        self.report = report
        self._timeout, self._deadline = timeout, clock.monotonic() + timeout

    async def until(self, check: Callable[[], Awaitable[Pending | None]]) -> None:
        """Returns once `check` returns None."""
        reported, failing_since = set[str](), None
        while True:
            try:
                pending = await check()
            except Unreachable as error:
                pending = Pending(str(error))
            if pending is None:
                return
            now = clock.monotonic()
            failing_since = (failing_since or now) if pending.permanent else None
            if failing_since and now - failing_since >= PERMANENT_FAILURE_SECONDS:
                raise MusterError(pending.message)
            if now >= self._deadline:
                raise MusterError(
                    f"not done after {self._timeout:g} s; it continues in the cluster.\n{pending.message}"
                )
            if pending.message not in reported:
                reported.add(pending.message)
                self.report(pending.message)
            await clock.sleep(POLL_SECONDS)
