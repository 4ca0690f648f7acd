"""Deletes a work once it has been Complete for its ttlSecondsAfterFinished. It watches works."""

from muster import clock
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.kube.errors import Forbidden, Invalid
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.works.reports import current_conditions, transition_time
from muster.works.template import STAMP

MAX_TIMER_SECONDS = 3600  # The expiry goes by the wall clock, which can be set.


def lifetime(work: WorkSummary) -> int | None:
    """A replica set's work has none: it would be made again, and its Job would run again."""
    if work.deleting or REPLICA_SET_LABEL in work.metadata.labels or STAMP in work.metadata.annotations:
        return None
    return work.spec.delete_option.ttl_seconds_after_finished if work.spec.delete_option else None


def expiry(work: WorkSummary) -> float | None:
    """When the work is to go. That an earlier generation was complete says nothing about this one."""
    seconds, complete = lifetime(work), current_conditions(work).get("Complete")
    if seconds is None or seconds < 0 or complete is None or complete.status != "True":
        return None
    finished = transition_time(complete)
    return None if finished is None else finished + seconds


class FinishedWorks(Controller):
    name = "work-ttl"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._events = hub.events
        self._works = self.watch(
            hub.informers.of(WORK_SUMMARIES),
            lambda work: [] if lifetime(work) is None else [work.key],
            when=lambda work: (
                None if lifetime(work) is None else (work.metadata.uid, lifetime(work), expiry(work))
            ),
        )

    async def reconcile(self, key: str) -> float | None:
        work = self._works.get(key)
        if work is None:
            return None
        if (lifetime(work) or 0) < 0:
            self._warn(work, "InvalidTTL", "ttlSecondsAfterFinished is negative, so the work is kept")
        if (due := expiry(work)) is None:
            return None
        if (left := due - clock.now()) > 0:
            return min(left, MAX_TIMER_SECONDS)
        try:
            # The server refuses this if the work was edited after the report that it is complete.
            await self._works.delete(work, unchanged=True)
        except (Forbidden, Invalid) as error:
            self._warn(work, "DeleteRefused", str(error))
            raise
        logs.info("work deleted", work=key, why="its time to live is over")
        return None

    def _warn(self, work: WorkSummary, reason: str, note: str) -> None:
        """An Event, because a work's status is its agent's."""
        self._events.record(self.name, WORK_SUMMARIES, work, reason, note, warning=True)
