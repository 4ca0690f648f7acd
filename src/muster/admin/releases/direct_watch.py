"""Waits for the agents' reports on one application's works, with one watch for all clusters."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from muster import clock
from muster.admin.waiting import WaitTimeout
from muster.api.conditions import find
from muster.api.meta import Object
from muster.api.release import RELEASE_NAMESPACE
from muster.api.work import DELETING, WORK_SUMMARIES, WORKS, WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases import stamps
from muster.rollout.engine import RolloutState
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause
from muster.works.health import UNREPORTED, Expected, WorkHealth, judge, summary_suffices
from muster.works.orphaning import awaits_agent
from muster.works.reports import deletion_blocker

_NO_ANSWER = "its agent has not answered"


class WorkWatcher:
    """All waits share one timeout, and need `run` to be running."""

    def __init__(self, hub: Client, app: str, timeout: float) -> None:
        self._hub, self._timeout, self._deadline = hub, timeout, clock.monotonic() + timeout
        self._works = Informer(hub, WORK_SUMMARIES, label=stamps.selector_for(app, RELEASE_NAMESPACE))
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)  # By cluster.
        # Results that needed the whole work, by its key and resource version.
        self._judged: dict[tuple[str, str], WorkHealth] = {}
        self._works.listen(self._on_change)

    async def run(self) -> None:
        await self._works.run()

    async def until_applied(self, cluster: str, written: Sequence[Object], expected: Expected) -> None:
        """Raises with the agent's message if a failure lasts."""
        expected = replace(
            expected, nodeless=True
        )  # Only being applied counts, as on a cluster without nodes.
        previous: list[WorkHealth] = []
        unchanged_since = clock.monotonic()
        while True:
            results = [await self._health(work, expected) for work in written]
            if not (pending := [health for health in results if not health.applied]):
                return
            now = clock.monotonic()
            if pending != previous:
                previous, unchanged_since = pending, now
            # A work that is still unreported may hold what the failed ones are missing.
            reported = [health for health in pending if health is not UNREPORTED]
            failed = [health for health in reported if health.state is RolloutState.FAILED]
            settled = reported == pending and any(now - unchanged_since >= health.settle for health in failed)
            if failed and (settled or now >= self._deadline):
                raise MusterError("; ".join(health.message for health in failed), reason=failed[0].reason)
            cause = "; ".join(health.message for health in reported)
            await self._wait(
                cluster, cause or f"{_NO_ANSWER}; the work is stored, and is applied when it does"
            )

    async def until_safe_to_delete(
        self, cluster: str, works: Sequence[Object], *, always: bool = False
    ) -> None:
        """Waits until the agent has seen the works' orphaning rules, without which it could delete those objects.

        `always` also waits for a work that has none left, whose objects the agent must own to delete them.
        """
        written = {work.key: work.metadata.generation for work in works}
        while not self._works.synced.is_set() or any(
            work.metadata.generation < written[work.key]
            or ((always or work.spec.delete_option) and not work.deleting and awaits_agent(work))
            for work in self._cached(works)
        ):
            await self._wait(
                cluster, "its agent has not seen which objects to leave in place, so nothing was deleted"
            )

    async def until_gone(self, cluster: str, deleted: Sequence[Object]) -> None:
        await self._works.synced.wait()
        while remaining := self._cached(deleted):
            conditions = (
                deletion_blocker(work) or find(work.status.conditions, DELETING) for work in remaining
            )
            cause = "; ".join(condition.message for condition in conditions if condition)
            await self._wait(cluster, cause or f"{_NO_ANSWER}; it deletes the objects when it does")

    async def _health(self, written: Object, expected: Expected) -> WorkHealth:
        work = next(iter(self._cached([written])), None)
        if work is None or work.metadata.generation < written.metadata.generation:
            return UNREPORTED
        if work.metadata.generation > written.metadata.generation:
            raise MusterError(f"someone else has changed the work {work.name} meanwhile")
        if summary_suffices(work, expected):
            return judge(work, expected)
        version = work.key, work.metadata.resource_version
        if version not in self._judged:
            live = await self._hub.find(WORKS, work.name, work.metadata.namespace)
            if live is None or live.metadata.generation != written.metadata.generation:
                return UNREPORTED  # The watch is about to show the change.
            self._judged[version] = judge(live, expected)
        return self._judged[version]

    def _cached(self, works: Sequence[Object]) -> list[WorkSummary]:
        """The current state of those works that still exist."""
        return [
            cached
            for work in works
            if (cached := self._works.get(work.key)) and cached.metadata.uid == work.metadata.uid
        ]

    async def _wait(self, cluster: str, cause: str) -> None:
        """Returns when one of the cluster's works changes, or after a second. Raises once the time is up."""
        remaining = self._deadline - clock.monotonic()
        if remaining <= 0:
            raise WaitTimeout(self._timeout, str(self._works.error or cause))
        await pause(self._changed[cluster], min(remaining, 1))

    def _on_change(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        for work in filter(None, (old, new)):
            self._changed[work.metadata.namespace].set()
