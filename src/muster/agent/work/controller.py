"""Reconciles each ManifestWork in the cluster's namespace on the hub: its objects, AppliedManifestWork and status.

Watches those works, their AppliedManifestWorks, their objects and the cluster's nodeless claim. Reconciling a work
that is up to date makes no request.
"""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Any, TypeVar

from muster import clock
from muster.agent.work import status
from muster.agent.work.applied_work import (
    AppliedWorks,
    Inventory,
    applied_version,
    inventory_of,
    last_applied_of,
)
from muster.agent.work.deletion import Deleter, DeletionOptions, RemainingObjects
from muster.agent.work.deletion_decision import DeletionRules, rules_of
from muster.agent.work.handover import Handovers
from muster.agent.work.ownership import Anchor
from muster.agent.work.pruning import postponed, removed_from_work
from muster.agent.work.resolver import ManifestResolver, ResolvedManifest
from muster.agent.work.restore_guard import Hold, find_hold
from muster.agent.work.results import ManifestResult, live_inventory, runs_of
from muster.agent.work.tracker import ObjectTracker
from muster.agent.work.work_applier import WorkApplier
from muster.agent.work.work_cache import WorkCache
from muster.api.cluster import CLAIMS, NODELESS_CLAIM
from muster.api.reasons.release import OLDER_THAN_CLUSTER
from muster.api.work import (
    APPLIED_WORK_FINALIZER,
    APPLIED_WORKS,
    WORK_FINALIZER,
    AppliedManifestWork,
    ManifestWork,
)
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.errors import Conflict, NotFound, Unreachable
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all
from muster.works.configs import only_reads
from muster.works.pieces import ContentMissing
from muster.works.teams import granted_team, team_of

First = TypeVar("First")
Second = TypeVar("Second")


class WorkController(Controller):
    name = "works"
    workers = 16
    # Manifests are applied in turn, and each of 500 can wait 10 s for a webhook that hangs. A reconcile that was
    # cancelled before the last one would never report that.
    timeout = 7200

    def __init__(
        self,
        works: WorkCache,
        cluster: Manager,
        resolver: ManifestResolver,
        tracker: ObjectTracker,
        applied_works: AppliedWorks,
        deleter: Deleter,
        handovers: Handovers,
        cluster_name: str,
    ) -> None:
        super().__init__()
        self._resolver, self._tracker, self._deleter = resolver, tracker, deleter
        self._applied_works, self._handovers, self._anchor = applied_works, handovers, Anchor(cluster.client)
        self._namespace = cluster_name
        self._appliers: dict[str, WorkApplier] = {}
        self._works = works
        self.watch(works, lambda work: [work.name])
        by_team = works.index("team", lambda work: filter(None, [team_of(work)]))
        self.watch(works, lambda grant: [work.name for team in granted_team(grant) for work in by_team[team]])
        self.watch(applied_works.informer, applied_works.work_names)
        self._nodeless = self.watch(
            cluster.informers.of(CLAIMS, name=NODELESS_CLAIM), lambda _: [work.name for work in works]
        )
        tracker.listeners[""] = self.queue.add
        self._deleted_despite_finalizer: set[str] = set()
        works.listen(self._notice_deletion)

    async def reconcile(self, key: str) -> float | None:
        work = self._works.get(key, self._namespace)
        if (
            work is None
            and key in self._deleted_despite_finalizer
            and (applied_work := self._applied_works.get(key))
        ):
            await self._applied_works.informer.delete(applied_work)
        self._deleted_despite_finalizer.discard(key)
        if work is None:
            self._appliers.pop(key, None)
            self._tracker.keep_only(key)
            return None
        applier = self._appliers.get(key)
        if applier is None or applier.work_uid != work.metadata.uid:
            applier = self._appliers[key] = WorkApplier(
                work, self._works, self._resolver, self._tracker, self._anchor
            )
        applier.begin_reconcile(work)
        try:
            await self._handovers.finish(self._applied_works.name_for(key))
            await (self._finalize if work.deleting else self._apply)(work, applier)
        except (Conflict, NotFound, Unreachable):
            raise
        except Exception as error:
            if latest := self._works.get(key, self._namespace):
                await self._works.update_status(latest, status.after_failed_reconcile(latest, error))
            raise
        self._tracker.keep_only(key, applier.tracked)
        return None if applier.requeue_at is None else applier.requeue_at - clock.monotonic()

    def _notice_deletion(self, old: ManifestWork | None, new: ManifestWork | None) -> None:
        """Notes a work that was deleted just as the agent added its finalizer, which Kubernetes then ignores.

        The watch reports the deletion of a work that still has the finalizer, so its objects must be deleted.
        A work that is merely missing from a list proves nothing.
        """
        watched = self._works.unbroken_since is not None
        if old and not new and watched and not old.deleting and WORK_FINALIZER in old.metadata.finalizers:
            self._deleted_despite_finalizer.add(old.name)

    async def _apply(self, work: ManifestWork, applier: WorkApplier) -> None:
        existing = self._applied_works.get(work.name)
        if existing and existing.deleting:
            # Someone has deleted it. The watch reports the new one, which queues the work again.
            return await self._handovers.hand_over(existing)
        work = await self._works.read(work)
        manifests, version = await self._resolver.resolve(work), applied_version(work)
        records = ([existing] if existing else []) + self._applied_works.from_other_hubs(work.name)
        hold = find_hold(
            work,
            version,
            {record.name: last_applied_of(record) for record in records},
            existing.name if existing else None,
        )
        if hold or status.is_paused(work):
            return await self._report_only(work, manifests, applier, hold)
        # Nothing is applied until the work has its finalizer, and its objects are in the inventory.
        work, applied_work = await _gather_pair(
            self._works.add_finalizers(work, WORK_FINALIZER),
            self._applied_works.ensure(work, manifests, version),
        )
        results = await applier.apply(work, manifests, applied_work, is_new=existing is None)
        inventory = inventory_of(applied_work)
        remaining = await self._prune(
            work, applied_work, removed_from_work(inventory, results), results, applier
        )
        listed = {manifest.ref for manifest in manifests}
        inventory = {
            ref: entry for ref, entry in inventory.items() if ref in listed or ref in remaining.causes
        }
        await self._applied_works.save(applied_work, inventory | live_inventory(results), runs_of(results))
        nodeless = len(self._nodeless) > 0
        await self._works.update_status(work, status.after_apply(work, results, remaining, nodeless=nodeless))

    async def _report_only(
        self, work: ManifestWork, manifests: list[ResolvedManifest], applier: WorkApplier, hold: Hold | None
    ) -> None:
        """For a work that is paused or held. It gets no AppliedManifestWork, which would count as having applied it."""
        applied_works, nodeless = self._applied_works, len(self._nodeless) > 0
        if hold and hold.update and (record := applied_works.informer.get(hold.record_name)):
            await applied_works.set_last_applied(record, hold.update)
        if applied_work := applied_works.get(work.name):
            applied_work = await applied_works.set_eviction_start(
                await applied_works.pause(applied_work), None
            )
        work = await self._works.add_finalizers(work, WORK_FINALIZER)
        if hold:
            brief = MusterError("the work is held", reason=OLDER_THAN_CLUSTER)
            results = await applier.observe(work, manifests, applied_work, brief)
            error = MusterError(hold.message, reason=OLDER_THAN_CLUSTER)
            new_status = status.while_held(work, results, error, nodeless=nodeless)
        else:
            results = await applier.observe(work, manifests, applied_work)
            new_status = status.while_paused(work, results, nodeless=nodeless)
        await self._works.update_status(work, new_status)

    async def _prune(
        self,
        work: ManifestWork,
        applied_work: AppliedManifestWork,
        removed: Inventory,
        results: list[ManifestResult],
        applier: WorkApplier,
    ) -> RemainingObjects:
        if not removed:
            return RemainingObjects()
        waiting, rules = postponed(removed, results), rules_of(work)
        ready = {
            ref: entry for ref, entry in removed.items() if ref not in waiting or rules.should_orphan(ref)
        }
        remaining = await self._delete(work, applied_work, ready, applier, rules)
        remaining.causes |= {ref: cause for ref, cause in waiting.items() if ref not in ready}
        return remaining

    async def _finalize(self, work: ManifestWork, applier: WorkApplier) -> None:
        informer = self._applied_works.informer
        applied_work = self._applied_works.get(work.name)
        if applied_work is None and WORK_FINALIZER in work.metadata.finalizers:
            applied_work = await find_strictly(
                informer.client, APPLIED_WORKS, self._applied_works.name_for(work.name)
            )
        if applied_work is not None:
            inventory = inventory_of(applied_work)
            rules = await self._final_rules(work)
            # Orphans come first: the garbage collector deletes whatever a deleted AppliedManifestWork still owns.
            orphans = {ref: entry for ref, entry in inventory.items() if rules.should_orphan(ref)}
            remaining = await self._delete(work, applied_work, orphans, applier, rules)
            if not remaining.causes:
                if not applied_work.deleting:
                    applied_work = await informer.add_finalizers(applied_work, APPLIED_WORK_FINALIZER)
                    applied_work = await informer.delete(applied_work)
                if applied_work:
                    remaining = await self._delete(work, applied_work, inventory, applier, rules)
            if remaining.causes:
                await self._works.update_status(work, status.while_deleting(work, remaining))
                return
            if applied_work is not None:
                await informer.remove_finalizers(applied_work, APPLIED_WORK_FINALIZER)
        if set(work.metadata.finalizers) - {WORK_FINALIZER}:  # The work will outlive its objects.
            work = await self._works.update_status(work, status.after_deletion(work))
        await self._works.remove_finalizers(work, WORK_FINALIZER)

    async def _final_rules(self, work: ManifestWork) -> DeletionRules:
        """Stored content can only allow more to be deleted, so a work that has lost it can still be removed."""
        try:
            return rules_of(work, await self._resolver.resolve(await self._works.read(work)))
        except ContentMissing:
            rules, configs = rules_of(work), work.spec.manifest_configs
            return replace(
                rules, should_orphan=lambda ref: rules.should_orphan(ref) or only_reads(configs, *ref)
            )

    async def _delete(
        self,
        work: ManifestWork,
        applied_work: AppliedManifestWork,
        objects: Inventory,
        applier: WorkApplier,
        rules: DeletionRules,
    ) -> RemainingObjects:
        if not objects:
            return RemainingObjects()
        rules = replace(rules, wait_until_empty=applier.waits_until_empty, reaches=applier.executor.reaches)
        options = DeletionOptions(work.name, applied_work, work.metadata.labels, rules, applier.executor)
        remaining = await self._deleter.delete(objects, options)
        applier.tracked += remaining.terminating + remaining.paused
        if remaining.needs_recheck:
            applier.schedule_deletion_recheck()
        return remaining


async def _gather_pair(first: Awaitable[First], second: Awaitable[Second]) -> tuple[First, Second]:
    results: list[Any] = await gather_all(first, second)
    return results[0], results[1]
