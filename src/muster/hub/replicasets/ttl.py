"""Deletes a work once it has been Complete for its ttlSecondsAfterFinished. It watches works."""

from muster import clock
from muster.api.reasons import replicaset as reasons
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.hub.pacing import MAX_TIMER_SECONDS
from muster.kube.errors import Forbidden, Invalid
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.works.expiry import expiry, ttl_seconds
from muster.works.writer import WorkWriter


class WorkTtlController(Controller):
    name = "work-ttl"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._events = hub.events
        self._works = self.watch(
            hub.informers.of(WORK_SUMMARIES),
            lambda work: [] if ttl_seconds(work) is None else [work.key],
            when=lambda work: (
                None if ttl_seconds(work) is None else (work.metadata.uid, ttl_seconds(work), expiry(work))
            ),
        )
        self._writer = WorkWriter.through(self._works)

    async def reconcile(self, key: str) -> float | None:
        work = self._works.get(key)
        if work is None:
            return None
        if (ttl_seconds(work) or 0) < 0:
            self._warn(work, reasons.INVALID_TTL, "ttlSecondsAfterFinished is negative, so the work is kept")
        if (due := expiry(work)) is None:
            return None
        if (left := due - clock.now()) > 0:
            return min(left, MAX_TIMER_SECONDS)
        try:
            # The server refuses this if the work was edited after the report that it is complete.
            await self._writer.delete(work, "its time to live has expired")
        except (Forbidden, Invalid) as error:
            self._warn(work, reasons.DELETE_REFUSED, str(error))
            raise
        return None

    def _warn(self, work: WorkSummary, reason: str, message: str) -> None:
        """Records an Event, because only the agent writes a work's status."""
        self._events.record(self.name, WORK_SUMMARIES, work, reason, message, warning=True)
