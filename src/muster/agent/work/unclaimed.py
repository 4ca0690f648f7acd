"""Looks after this agent's records that no work on the hub claims.

Their objects stay, since a missing work may be a hub that is being restored. They go when someone deletes the
record, or after the eviction grace period if one is set. Watches records and works.
"""

from muster import clock
from muster.agent.settings import AgentSettings
from muster.agent.work.records import Records, entries, ref_of
from muster.agent.work.release import Releaser, Terms
from muster.api.times import timestamp, unix_time
from muster.api.work import RECORD_FINALIZER, WORKS, AppliedManifestWork, ManifestWork
from muster.kube.absence import look_up
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer

RECHECK_SECONDS = 2


class Unclaimed(Controller):
    name = "unclaimed-works"
    workers = 2

    def __init__(
        self, works: Informer[ManifestWork], records: Records, releaser: Releaser, settings: AgentSettings
    ) -> None:
        super().__init__()
        self._records, self._releaser, self._settings = records, releaser, settings
        by_work = records.informer.index("work", lambda record: [record.spec.manifest_work_name])

        def without_work(name: str) -> list[str]:
            return [record.name for record in by_work[name] if not self._is_claimed(record)]

        self._works = works
        self.watch(works, lambda work: without_work(work.name), when=lambda _: None)
        self.watch(records.informer, lambda record: without_work(record.spec.manifest_work_name))

    async def reconcile(self, key: str) -> float | None:
        record = self._records.informer.get(key)
        if record is None or record.spec.agent_id != self._records.agent_id or self._is_claimed(record):
            return None
        if RECORD_FINALIZER not in record.metadata.finalizers:
            return None
        for name in self._records.work_names(record):
            if await look_up(self._works.client, WORKS, name, self._settings.cluster_name):
                return RECHECK_SECONDS  # The cache is behind.
        user = f"/{key}"  # No work has this name.
        try:
            if record.deleting:
                return await self._release(user, record)
            if await self._is_spent(user, record):
                await self._records.informer.delete(record, unchanged=True)
                return None
        finally:
            self._releaser.tracker.keep_only(user)
        return await self._evict_when_due(record)

    def _is_claimed(self, record: AppliedManifestWork) -> bool:
        return any(
            self._works.get(name, self._settings.cluster_name) for name in self._records.work_names(record)
        )

    async def _release(self, user: str, record: AppliedManifestWork) -> float | None:
        remaining = await self._releaser.release(entries(record), Terms(user, record))
        if remaining.causes:
            logs.debug("record waits for its objects", record=record.name, objects=remaining.describe())
            return RECHECK_SECONDS
        await self._records.informer.remove_finalizers(record, RECORD_FINALIZER)
        return None

    async def _is_spent(self, user: str, record: AppliedManifestWork) -> bool:
        """Whether removing the record would delete nothing.

        That is so if its work went before anything was applied, or the same work on a new hub has taken all over.
        """
        successor = self._records.of(record.spec.manifest_work_name)
        heirs = (
            {successor.metadata.uid} - {record.metadata.uid}
            if successor and not successor.deleting
            else set()
        )
        if not heirs and any(each.uid for each in record.status.applied_resources):
            return False
        for each in entries(record).values():
            slot = await self._releaser.slot(user, ref_of(each), each.version)
            owners = (
                {owner.uid for owner in slot.live.metadata.owner_references} if slot and slot.live else set()
            )
            if record.metadata.uid in owners and not owners & heirs:
                return False
        return True

    async def _evict_when_due(self, record: AppliedManifestWork) -> float | None:
        grace, since = self._settings.eviction_seconds, record.status.eviction_start_time
        if grace is None:
            logs.info("no work claims this record; its objects stay", record=record.name)
            await self._records.mark_evicting(record, None)
            return None
        if since is None:
            await self._records.mark_evicting(record, timestamp())
            return None
        if (left := unix_time(since) + grace - clock.now()) > 0:
            return left
        if self._works.unbroken_since is None:
            return RECHECK_SECONDS  # While the hub is away, nothing is known about what it wants.
        logs.warning("evicting a work that the hub does not have", record=record.name)
        await self._records.informer.delete(record, unchanged=True)
        return None
