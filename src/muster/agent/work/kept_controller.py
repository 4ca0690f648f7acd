"""Keeps the cluster's KeptObjects true, and answers the requests in them.

An entry goes when its object is gone, replaced or adopted again, and an empty list is deleted. Watches the lists,
their objects and the works. On a hub that does not serve or allow the kind, it stays idle.
"""

from msgspec.structs import replace

from muster import clock
from muster.agent.work import ownership
from muster.agent.work.applied_work import applied_work_name
from muster.agent.work.data import STATEFUL_SETS, VOLUME_CLAIMS
from muster.agent.work.deletion import describe_termination
from muster.agent.work.executor import ExecutorChecker, with_executor_of
from muster.agent.work.kept_lists import KeptLists, ref_of
from muster.agent.work.kept_pruning import KeptPruner, PruneResult
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.resolver import ManifestResolver, ObjectRef
from muster.agent.work.shared_objects import SharedObjects, index_works
from muster.agent.work.tracker import POLL_SECONDS, TrackedObject
from muster.api.kept import KEPT_FROM, UNCHECKED_LABEL, KeptObject, KeptObjects, KeptObjectsSpec, PruneRequest
from muster.api.meta import Object
from muster.api.work import APPLIED_WORKS, ManifestWork
from muster.errors import MusterError
from muster.kube.errors import Unreachable
from muster.kube.patch import difference
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently

# How long a request stays while its objects are being deleted. After that, their entries say what they wait for.
PRUNE_WAIT_SECONDS = 20
RETRY_SECONDS = 2
_PREFIX = "kept"


def is_still_kept(entry: KeptObject, list_name: str, live: Object | None) -> bool:
    """The work that keeps an object still owns it for a moment after listing it, which is no adoption."""
    if live is None or (live.metadata.uid, live.metadata.annotations.get(KEPT_FROM)) != (
        entry.uid,
        list_name,
    ):
        return False
    return all(
        owner.name == applied_work_name(owner.name.partition("-")[0], list_name)
        for owner in live.metadata.owner_references
        if owner.kind == APPLIED_WORKS.kind
    )


class KeptObjectsController(Controller):
    name = "kept-objects"
    workers = 2

    def __init__(
        self,
        lists: KeptLists,
        works: Informer[ManifestWork],
        reader: ObjectReader,
        resolver: ManifestResolver,
    ) -> None:
        super().__init__()
        self._lists, self._reader, self._resolver, self._works = lists, reader, resolver, index_works(works)
        self._all_works = works
        self._deadlines: dict[str, tuple[PruneRequest, float]] = {}
        self.watch(lists.informer, lambda kept: [kept.name])
        by_resource = lists.informer.index(
            "resource", lambda kept: [entry.resource for entry in kept.spec.objects]
        )
        # Any edit of a work may bring back the StatefulSet of a listed claim.
        self.watch(
            works,
            lambda _: [kept.name for kept in by_resource[VOLUME_CLAIMS.plural]],
            when=lambda work: work.metadata.generation,
        )
        reader.tracker.listeners[_PREFIX] = self.queue.add

    async def reconcile(self, key: str) -> float | None:
        tracked: list[TrackedObject] = []
        delay = None
        async with self._lists.lock(key):
            kept = self._lists.get(key)
            if kept is None or kept.spec.prune is None:
                self._deadlines.pop(key, None)
            if kept and UNCHECKED_LABEL not in kept.metadata.labels:
                delay = await self._update(kept, tracked)
        self._reader.tracker.keep_only(f"{_PREFIX}/{key}", tracked)
        return delay or (POLL_SECONDS if any(obj.watch.error for obj in tracked) else None)

    async def _update(self, kept: KeptObjects, tracked: list[TrackedObject]) -> float | None:
        shared, request = SharedObjects(self._works, self._resolver), kept.spec.prune
        objects: dict[ObjectRef, TrackedObject] = {}
        unreadable: dict[ObjectRef, str] = {}

        async def read(entry: KeptObject) -> None:
            try:
                if found := await self._read_kept(kept.name, entry, shared, tracked):
                    objects[ref_of(entry)] = found
            except Unreachable:
                raise
            except MusterError as error:
                unreadable[ref_of(entry)] = f"it cannot be read: {error}"
                logs.debug("cannot read a kept object", object=str(ref_of(entry)), error=str(error))

        await map_concurrently(read, kept.spec.objects)
        result = PruneResult()
        if request:
            executor = ExecutorChecker(
                self._reader.client, with_executor_of((), request.team), self._all_works
            )
            result = await KeptPruner(self._reader, shared, request, executor).prune(objects)
            result.may_pass |= any(
                x.uid in request.uids for x in kept.spec.objects if ref_of(x) in unreadable
            )
        entries, in_progress = [], result.may_pass
        for entry in kept.spec.objects:
            ref, requested = ref_of(entry), request is not None and entry.uid in request.uids
            if ref in unreadable:
                entries.append(replace(entry, message=unreadable[ref]) if requested else entry)
            elif ref in objects and (live := objects[ref].live):
                in_progress |= requested and live.deleting
                message = describe_termination(objects[ref].json(live)) if live.deleting else entry.message
                entries.append(replace(entry, message=result.refusals.get(ref, message)))
        if not entries:
            await self._lists.informer.delete(kept, unchanged=True)
            return None
        seconds_left = self._seconds_left(kept.name, request) if request and in_progress else 0
        spec = KeptObjectsSpec(entries, request if seconds_left > 0 else None)
        if patch := difference(kept.spec, spec):
            await self._lists.informer.update(kept, {"spec": patch})
        if seconds_left > 0:
            return min(seconds_left, RETRY_SECONDS) if result.may_pass else seconds_left
        self._deadlines.pop(kept.name, None)
        return POLL_SECONDS if unreadable else None

    async def _read_kept(
        self, list_name: str, entry: KeptObject, shared: SharedObjects, tracked: list[TrackedObject]
    ) -> TrackedObject | None:
        """None if the entry is to go. Adds what has to be watched to `tracked`."""
        subscriber, ref = f"{_PREFIX}/{list_name}", ref_of(entry)
        found = await self._reader.read(subscriber, ref, entry.version)
        if found is None or not is_still_kept(entry, list_name, found.live):
            return None
        if (ref.group, ref.resource) == ("", VOLUME_CLAIMS.plural) and (
            user := await shared.stateful_set_using(ref)
        ):
            stateful_set = await self._reader.read(subscriber, user.ref, STATEFUL_SETS.version)
            if stateful_set and stateful_set.live and not stateful_set.live.deleting:
                await found.change(
                    lambda live: found.set_ownership(live, ownership.owners_of(live), kept_from="")
                )
                return None
            tracked += [stateful_set] if stateful_set else []
        tracked.append(found)
        return found

    def _seconds_left(self, name: str, request: PruneRequest) -> float:
        if name not in self._deadlines or self._deadlines[name][0] != request:
            self._deadlines[name] = request, clock.monotonic() + PRUNE_WAIT_SECONDS
        return self._deadlines[name][1] - clock.monotonic()
