"""Reconciles this agent's AppliedManifestWorks whose work is missing from the hub.

Their objects are kept, since the hub may be in the middle of a restore. They are deleted when someone deletes the
AppliedManifestWork, or after the eviction grace period if one is set; data is kept even then.
Watches AppliedManifestWorks and works.
"""

from muster import clock
from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks, inventory_of
from muster.agent.work.deletion import Deleter, DeletionOptions
from muster.agent.work.deletion_decision import DeletionRules
from muster.agent.work.handover import Handovers
from muster.agent.work.object_reader import ObjectReader
from muster.api.builtin import CRDS
from muster.api.meta import Object
from muster.api.release import RELEASE_LABEL
from muster.api.times import timestamp, unix_time
from muster.api.work import APPLIED_WORK_FINALIZER, APPLIED_WORKS, WORKS, AppliedManifestWork, ManifestWork
from muster.kube.absence import find_strictly
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer

RECHECK_SECONDS = 2


class UnclaimedWorkController(Controller):
    name = "unclaimed-works"
    workers = 2

    def __init__(
        self,
        works: Informer[ManifestWork],
        applied_works: AppliedWorks,
        reader: ObjectReader,
        deleter: Deleter,
        handovers: Handovers,
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self._applied_works, self._deleter, self._settings = applied_works, deleter, settings
        self._reader, self._handovers = reader, handovers

        def unclaimed(work_name: str) -> list[str]:
            return [
                applied_work.name
                for applied_work in applied_works.by_work[work_name]
                if not self._is_claimed(applied_work)
            ]

        self._works = works
        self.watch(works, lambda work: unclaimed(work.name), when=lambda _: None)
        self.watch(
            applied_works.informer, lambda applied_work: unclaimed(applied_work.spec.manifest_work_name)
        )

    async def reconcile(self, key: str) -> float | None:
        await self._handovers.finish(key)
        applied_work = self._applied_works.informer.get(key)
        if applied_work is None or applied_work.spec.agent_id != self._applied_works.agent_id:
            return None
        if self._is_claimed(applied_work) or APPLIED_WORK_FINALIZER not in applied_work.metadata.finalizers:
            return None
        if applied_work.deleting and await self._is_crd_deleted():  # That asks for no workload to go.
            await self._handovers.hand_over(applied_work)
            return None
        for name in self._applied_works.work_names(applied_work):
            if await find_strictly(self._works.client, WORKS, name, self._settings.cluster_name):
                return RECHECK_SECONDS  # The cache is stale.
        subscriber = f"unclaimed/{key}"
        try:
            if applied_work.deleting:
                return await self._finalize(subscriber, applied_work)
            if await self._is_obsolete(subscriber, applied_work):
                await self._applied_works.informer.delete(applied_work, unchanged=True)
                return None
        finally:
            self._reader.tracker.keep_only(subscriber)
        return await self._evict_when_due(applied_work)

    def _is_claimed(self, applied_work: AppliedManifestWork) -> bool:
        names = self._applied_works.work_names(applied_work)
        return any(self._works.get(name, self._settings.cluster_name) for name in names)

    async def _is_crd_deleted(self) -> bool:
        crd = await find_strictly(self._reader.client, CRDS.seen_as(Object), APPLIED_WORKS.full_name)
        return crd is None or crd.deleting

    async def _finalize(self, subscriber: str, applied_work: AppliedManifestWork) -> float | None:
        meta = applied_work.metadata
        orphaned = "orphan" in meta.finalizers  # As by `kubectl delete --cascade=orphan`.
        rules = DeletionRules(lambda _: orphaned, keep_occupied=RELEASE_LABEL in meta.labels)
        options = DeletionOptions(subscriber, applied_work, meta.labels, rules)
        remaining = await self._deleter.delete(inventory_of(applied_work), options)
        if remaining.causes:
            logs.debug(
                "waiting for objects to be deleted",
                applied_work=applied_work.name,
                objects=remaining.describe(),
            )
            return RECHECK_SECONDS
        await self._applied_works.informer.remove_finalizers(applied_work, APPLIED_WORK_FINALIZER)
        return None

    async def _is_obsolete(self, subscriber: str, applied_work: AppliedManifestWork) -> bool:
        """Whether deleting it would delete no object.

        That is so if its work was deleted before anything was applied, or the same work on a new hub owns everything.
        """
        uid = applied_work.metadata.uid
        successor = self._applied_works.get(applied_work.spec.manifest_work_name)
        successor_uids = {successor.metadata.uid} - {uid} if successor and not successor.deleting else set()
        if not successor_uids and any(entry.uid for entry in applied_work.status.applied_resources):
            return False
        for ref, entry in inventory_of(applied_work).items():
            tracked = await self._reader.read(subscriber, ref, entry.version)
            owners = tracked.live.metadata.owner_references if tracked and tracked.live else []
            owner_uids = {owner.uid for owner in owners}
            if uid in owner_uids and not owner_uids & successor_uids:
                return False
        return True

    async def _evict_when_due(self, applied_work: AppliedManifestWork) -> float | None:
        grace, since = self._settings.eviction_seconds, applied_work.status.eviction_start_time
        if grace is None:
            logs.info("the work is missing from the hub; keeping its objects", applied_work=applied_work.name)
            await self._applied_works.set_eviction_start(applied_work, None)
            return None
        if since is None:
            await self._applied_works.set_eviction_start(applied_work, timestamp())
            return None
        if (seconds_left := unix_time(since) + grace - clock.now()) > 0:
            return seconds_left
        if self._works.unbroken_since is None:
            return RECHECK_SECONDS  # While the hub is unreachable, the work may have returned unnoticed.
        logs.warning("evicting a work that is missing from the hub", applied_work=applied_work.name)
        await self._applied_works.informer.delete(applied_work, unchanged=True)
        return None
