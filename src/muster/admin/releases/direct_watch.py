"""Follows one application's works on every cluster, with one watch."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from muster import clock
from muster.api.conditions import find
from muster.api.meta import Object
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause
from muster.works.layout import APP_LABEL

# An agent tries again within this time, so a failure that lasts it is not just one part waiting for another.
SETTLE_SECONDS = 3


class Progress:
    def __init__(self, hub: Client, app: str, timeout: float) -> None:
        self.works = Informer(hub, WORK_SUMMARIES, label=f"{APP_LABEL}={app}")
        self._timeout, self._deadline = timeout, clock.monotonic() + timeout
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.works.listen(self._notice)

    async def applied(self, cluster: str, written: Sequence[Object]) -> None:
        """Raises the agent's own words if it cannot apply them."""
        failing_since: float | None = None
        failures: list[str] = []
        while True:
            verdicts = [self._verdict(work) for work in written]
            if all(verdict == "" for verdict in verdicts):
                return
            now, before, failures = clock.monotonic(), failures, list(filter(None, verdicts))
            failing_since = (
                None if None in verdicts else failing_since if failures == before and failing_since else now
            )
            if failures and (
                now >= self._deadline or (failing_since and now - failing_since >= SETTLE_SECONDS)
            ):
                raise MusterError("; ".join(failures))
            await self._pause(
                cluster, "its agent has not answered; the work is stored, and is applied when it does"
            )

    async def gone(self, cluster: str, deleted: Sequence[Object]) -> None:
        await self.works.synced.wait()
        while left := [now for work in deleted if (now := self._cached(work))]:
            waiting = [found.message for work in left if (found := find(work.status.conditions, "Deleting"))]
            await self._pause(
                cluster, "; ".join(waiting) or "its agent has not answered; it deletes them when it does"
            )

    def _cached(self, work: Object) -> WorkSummary | None:
        cached = self.works.get(work.key)
        return cached if cached and cached.metadata.uid == work.metadata.uid else None

    def _verdict(self, work: Object) -> str | None:
        """Empty if it is applied, None if that is not known yet, else the cause of its failure."""
        cached = self._cached(work)
        applied = find(cached.status.conditions, "Applied") if cached else None
        if cached is None or applied is None or applied.observed_generation < work.metadata.generation:
            return None
        if cached.metadata.generation > work.metadata.generation:
            return f"someone else has changed the work {work.name} meanwhile"
        return "" if applied.status == "True" else applied.message or "it is not applied"

    async def _pause(self, cluster: str, cause: str) -> None:
        left = self._deadline - clock.monotonic()
        if left <= 0:
            raise MusterError(f"not done after {self._timeout:g} s: {self.works.error or cause}")
        await pause(self._changed[cluster], min(left, 1))

    def _notice(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        for work in filter(None, (old, new)):
            self._changed[work.metadata.namespace].set()
