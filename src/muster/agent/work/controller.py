"""Maintains the objects, the record and the status of each ManifestWork in the cluster's namespace on the hub.

Watches those works, their records, their objects and the cluster's nodeless claim. A pass over a work that is
in order makes no request.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from muster import clock
from muster.agent.work import records
from muster.agent.work.delivery import Delivery, explain
from muster.agent.work.plan import Planner, Ref, is_orphaned
from muster.agent.work.pruning import departed, held_back
from muster.agent.work.records import Entries, Records
from muster.agent.work.release import Releaser, Remaining, Terms
from muster.agent.work.status import Outcome, with_condition, work_status
from muster.agent.work.tracker import Tracker
from muster.api.cluster import CLAIMS, NODELESS_CLAIM
from muster.api.conditions import condition
from muster.api.release import KEEP_OCCUPIED
from muster.api.work import RECORD_FINALIZER, RECORDS, WORK_FINALIZER, AppliedManifestWork, ManifestWork
from muster.kube.absence import look_up
from muster.kube.errors import Conflict, NotFound, Unreachable
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all

PATIENT_PASSES = 5  # With their backoff, about three seconds.

One = TypeVar("One")
Other = TypeVar("Other")


class Works(Controller):
    name = "works"
    workers = 16

    def __init__(
        self,
        works: Informer[ManifestWork],
        cluster: Manager,
        planner: Planner,
        tracker: Tracker,
        recorder: Records,
        releaser: Releaser,
        cluster_name: str,
    ) -> None:
        super().__init__()
        self._planner, self._tracker, self._records, self._releaser = planner, tracker, recorder, releaser
        self._namespace = cluster_name
        self._deliveries: dict[str, Delivery] = {}
        self._works = self.watch(works, lambda work: [work.name])
        self.watch(recorder.informer, recorder.work_names)
        self._nodeless = self.watch(
            cluster.informers.of(CLAIMS, name=NODELESS_CLAIM), lambda _: [work.name for work in works]
        )
        tracker.on_change = self.queue.add
        self._snatched: set[str] = set()
        works.listen(self._notice_deletion)

    async def reconcile(self, key: str) -> float | None:
        work = self._works.get(key, self._namespace)
        if work is None and key in self._snatched and (record := self._records.of(key)):
            await self._records.informer.delete(record)
        self._snatched.discard(key)
        if work is None:
            self._deliveries.pop(key, None)
            self._tracker.keep_only(key)
            return None
        delivery = self._deliveries.get(key)
        if delivery is None or delivery.uid != work.metadata.uid:
            delivery = self._deliveries[key] = Delivery(work, self._planner, self._tracker)
        delivery.begin(work)
        try:
            await (self._remove if work.deleting else self._deliver)(work, delivery)
        except (Conflict, NotFound, Unreachable):
            raise
        except Exception as error:
            await self._report_failure(key, error)
            raise
        self._tracker.keep_only(key, delivery.slots)
        return None if delivery.due is None else delivery.due - clock.monotonic()

    def _notice_deletion(self, old: ManifestWork | None, new: ManifestWork | None) -> None:
        """Kubernetes ignores a finalizer that is added while it is deleting the object.

        The watch then reports the deletion of a work that still has ours, which is as firm as a deletion gets.
        A work that is merely missing from a list is no such thing.
        """
        watched = self._works.unbroken_since is not None
        if old and not new and watched and not old.deleting and WORK_FINALIZER in old.metadata.finalizers:
            self._snatched.add(old.name)

    async def _deliver(self, work: ManifestWork, delivery: Delivery) -> None:
        known = self._records.of(work.name)
        if known and known.deleting:
            return await self._start_over(work, known, delivery)
        items = await self._planner.plan(work)
        # Nothing is applied until the work cannot vanish unseen, and its objects are on record.
        work, record = await _both(
            self._works.add_finalizers(work, WORK_FINALIZER), self._records.announce(work, items)
        )
        outcomes = await delivery.apply(work, items, record, fresh=known is None)
        held = records.entries(record)
        gone = departed(held, outcomes)
        waiting = held_back(gone, outcomes) if gone else {}
        due = {ref: each for ref, each in gone.items() if ref not in waiting or is_orphaned(work, ref)}
        remaining = await self._release(work, record, due, delivery, lambda ref: is_orphaned(work, ref))
        remaining.causes |= {ref: cause for ref, cause in waiting.items() if ref not in due}
        named = {item.ref for item in items}
        held = {ref: each for ref, each in held.items() if ref in named or ref in remaining.causes}
        done = {str(each.item.ref): each.run for each in outcomes if each.run}
        await self._records.settle(record, held | _present(outcomes), done)
        status = work_status(work, outcomes, nodeless=len(self._nodeless) > 0, pruning=remaining.describe())
        await self._works.update_status(work, status)

    async def _remove(self, work: ManifestWork, delivery: Delivery) -> None:
        informer = self._records.informer
        record = self._records.of(work.name)
        if record is None and WORK_FINALIZER in work.metadata.finalizers:
            record = await look_up(informer.client, RECORDS, self._records.name_for(work.name))
        if record is not None:
            held = records.entries(record)
            unowned = {item.ref for item in await self._planner.plan(work) if not item.owned}

            def spare(ref: Ref) -> bool:
                return ref in unowned or is_orphaned(work, ref)

            # Orphans are freed first: the garbage collector deletes whatever a vanished record still owns.
            orphans = {ref: each for ref, each in held.items() if spare(ref)}
            remaining = await self._release(work, record, orphans, delivery, spare)
            if not remaining.causes:
                record = record if record.deleting else await informer.delete(record)
                remaining = await self._release(work, record, held, delivery, spare) if record else remaining
            if remaining.causes:
                waiting = condition("Deleting", True, "WorkDeleting", remaining.describe())
                await self._works.update_status(work, with_condition(work, waiting))
                return
            if record is not None:
                await informer.remove_finalizers(record, RECORD_FINALIZER)
        await self._works.remove_finalizers(work, WORK_FINALIZER)

    async def _start_over(self, work: ManifestWork, record: AppliedManifestWork, delivery: Delivery) -> None:
        """Someone deleted the record of a work that is still wanted. Its objects stay, for a new record to own."""
        remaining = await self._release(work, record, records.entries(record), delivery, lambda _: True)
        delivery.inherit(remaining.freed, records.runs(record))
        if not remaining.causes:
            await self._records.informer.remove_finalizers(record, RECORD_FINALIZER)

    async def _release(
        self,
        work: ManifestWork,
        record: AppliedManifestWork,
        entries: Entries,
        delivery: Delivery,
        spare: Callable[[Ref], bool],
    ) -> Remaining:
        if not entries:
            return Remaining()
        patient = delivery.stalls < PATIENT_PASSES
        keep_occupied = work.metadata.annotations.get(KEEP_OCCUPIED) == "true"
        terms = Terms(work.name, record, spare, delivery.executor, patient, keep_occupied)
        remaining = await self._releaser.release(entries, terms)
        delivery.slots += remaining.slots
        if remaining.unwatched:
            delivery.stall()
        return remaining

    async def _report_failure(self, key: str, error: Exception) -> None:
        """For what stops a whole pass, such as a record that the cluster refuses."""
        if work := self._works.get(key, self._namespace):
            kind = (
                ("Deleting", True, "WorkDeleting")
                if work.deleting
                else ("Applied", False, "AppliedManifestWorkFailed")
            )
            await self._works.update_status(work, with_condition(work, condition(*kind, explain(error))))


def _present(outcomes: list[Outcome]) -> Entries:
    return {
        each.item.ref: records.entry(each.item.ref, each.item.resource.version, each.live["metadata"]["uid"])
        for each in outcomes
        if each.live and each.item.resource
    }


async def _both(one: Awaitable[One], other: Awaitable[Other]) -> tuple[One, Other]:
    results: list[Any] = await gather_all(one, other)
    return results[0], results[1]
