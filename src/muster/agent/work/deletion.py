"""Deletes or orphans a work's objects. This is the only place where the agent deletes an object permanently.

An object is deleted only if this AppliedManifestWork owns it and no other does, no other work is about to adopt it,
it contains nothing that must stay, and it has not changed since that was checked.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from muster.agent.work.applied_work import Inventory, is_work_owner
from muster.agent.work.executor import ExecutorChecker
from muster.agent.work.foreign_objects import find_foreign_object
from muster.agent.work.resolver import ManifestResolver, ObjectRef
from muster.agent.work.shared_objects import SharedObjects, containers_of, index_works, is_container
from muster.agent.work.tracker import WRITE_ATTEMPTS, ObjectTracker, TrackedObject
from muster.api.builtin import CRDS
from muster.api.work import AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed, find_strictly
from muster.kube.errors import Conflict, NotFound, Unreachable
from muster.manifests import order
from muster.runtime import logs
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently
from muster.text import listed


@dataclass
class RemainingObjects:
    """The result of a deletion: which objects are not gone yet, and why."""

    causes: dict[ObjectRef, str] = field(default_factory=dict)
    terminating: list[TrackedObject] = field(default_factory=list)
    awaiting_finalizers: set[ObjectRef] = field(default_factory=set)
    needs_recheck: bool = False  # No watch event will signal the end of some cause.
    orphaned: set[ObjectRef] = field(default_factory=set)  # These are done: they stay, without this owner.

    def describe(self) -> str:
        """Objects that wait for finalizers come first, because the others often wait for them."""
        refs = sorted(self.causes, key=lambda ref: ref not in self.awaiting_finalizers)
        return listed((f"{ref}: {self.causes[ref]}" for ref in refs), 10, "; ")


@dataclass(frozen=True)
class DeletionOptions:
    subscriber: str  # The tracker notifies this key when a remaining object changes.
    applied_work: AppliedManifestWork
    should_orphan: Callable[[ObjectRef], bool] = lambda _: False  # These only lose the owner reference.
    executor: ExecutorChecker | None = None
    # Works that are deleted together arrive one by one. So a Namespace or CRD that contains another work's objects
    # first waits for them to be deleted, and is orphaned only after that wait.
    wait_until_empty: bool = False
    keep_occupied: bool = False  # A Namespace or CRD is also orphaned for objects that no work created.


class Deleter:
    def __init__(
        self, tracker: ObjectTracker, resolver: ManifestResolver, works: Informer[ManifestWork]
    ) -> None:
        self.tracker, self._resolver = tracker, resolver
        self._works, self._index = works, index_works(works)

    async def delete(self, objects: Inventory, options: DeletionOptions) -> RemainingObjects:
        return await _Deletion(self, SharedObjects(self._index, self._resolver), objects, options).run()

    async def find_foreign_object(self, container: ObjectRef, applied_work: AppliedManifestWork) -> str:
        names = {applied_work.name, *(f"{applied_work.spec.hub_hash}-{work.name}" for work in self._works)}
        return await find_foreign_object(self.tracker.client, self._resolver.discovery, container, names)

    async def read(self, subscriber: str, ref: ObjectRef, version: str) -> TrackedObject | None:
        """Tracks and reads the object at any version that is served. None if its resource does not exist."""
        discovery = self._resolver.discovery
        if resource := await discovery.by_plural(ref.group, version, ref.resource):
            tracked = self.tracker.track(subscriber, resource, ref.name, ref.namespace)
            with suppress(NotServed):
                await tracked.read()
                return tracked
        if (resource := await discovery.current(ref.group, ref.resource)) is None:
            # The discovery data of a server that is starting is incomplete.
            if await find_strictly(self.tracker.client, CRDS, f"{ref.resource}.{ref.group}".rstrip(".")):
                raise NotServed("its CRD exists, but no version of it is served")
            return None
        tracked = self.tracker.track(subscriber, resource, ref.name, ref.namespace)
        await tracked.read()
        return tracked


class _Deletion:
    """One attempt to delete a set of objects."""

    def __init__(
        self, deleter: Deleter, shared: SharedObjects, objects: Inventory, options: DeletionOptions
    ) -> None:
        self._deleter, self._shared, self._objects, self._options = deleter, shared, objects, options
        self._tracked: dict[ObjectRef, TrackedObject] = {}
        self._remaining = RemainingObjects()
        self._containers_of_orphans = {
            container for ref in objects if options.should_orphan(ref) for container in containers_of(ref)
        }

    async def run(self) -> RemainingObjects:
        """Custom resources are deleted first, while the controllers that remove their finalizers still run.

        Namespaces and CRDs are deleted last, since they would take along objects whose own deletion failed.
        """
        remaining = self._remaining
        await self._for_each(self._read, self._objects)
        first: list[ObjectRef] = []
        ordinary: list[ObjectRef] = []
        containers: list[ObjectRef] = []
        for ref, tracked in self._tracked.items():
            early = self._options.should_orphan(ref) or order.rank(tracked.resource.kind) == order.LAST
            (first if early else containers if is_container(ref) else ordinary).append(ref)
        await self._for_each(self._delete_or_orphan, first)
        if remaining.terminating:
            remaining.causes |= dict.fromkeys(
                ordinary + containers, "waiting for the custom resources to be deleted"
            )
            return remaining
        await self._for_each(self._delete_or_orphan, ordinary)
        # A terminating object may be waiting for pods that only the deletion of its Namespace removes.
        terminating = {ref for ref, tracked in self._tracked.items() if tracked in remaining.terminating}
        blocked = {
            container for ref in remaining.causes.keys() - terminating for container in containers_of(ref)
        }
        remaining.causes |= {
            ref: "waiting for its contents to be deleted" for ref in containers if ref in blocked
        }
        await self._for_each(self._delete_or_orphan, [ref for ref in containers if ref not in blocked])
        return remaining

    async def _for_each(
        self, step: Callable[[ObjectRef], Awaitable[None]], refs: Iterable[ObjectRef]
    ) -> None:
        failures = {}

        async def guarded(ref: ObjectRef) -> None:
            try:
                await step(ref)
            except Unreachable:
                raise
            except MusterError as error:
                failures[ref], self._remaining.needs_recheck = str(error), True

        earlier = self._remaining.causes
        self._remaining.causes = {}
        await map_concurrently(guarded, refs)
        # Sorted, so that the status does not change with the timing of requests.
        self._remaining.causes = earlier | dict(sorted((self._remaining.causes | failures).items()))

    async def _read(self, ref: ObjectRef) -> None:
        if tracked := await self._deleter.read(self._options.subscriber, ref, self._objects[ref].version):
            self._tracked[ref] = tracked

    async def _delete_or_orphan(self, ref: ObjectRef) -> None:
        tracked = self._tracked[ref]
        async with tracked.lock:
            for _ in range(WRITE_ATTEMPTS):
                with suppress(Conflict, NotFound):
                    return await self._attempt(ref, tracked)
        raise MusterError("it keeps changing")

    async def _attempt(self, ref: ObjectRef, tracked: TrackedObject) -> None:
        document, options, remaining = await tracked.read(), self._options, self._remaining
        if document is None:
            return
        live = tracked.json(document)
        owners = live["metadata"].get("ownerReferences", [])
        others = [owner for owner in owners if owner["uid"] != options.applied_work.metadata.uid]
        if others == owners:
            return
        if options.should_orphan(ref) or any(map(is_work_owner, others)) or await self._is_still_needed(ref):
            await tracked.patch_metadata(live, ownerReferences=others)
            remaining.orphaned.add(ref)
            return
        if not document.deleting:
            if options.executor:
                await options.executor.check(ref, tracked.resource.version, "delete")
            document = await tracked.write(
                tracked.watch.client.delete(tracked.resource, document, unchanged=True)
            )
        if document is None:
            return
        if finalizers := ", ".join(document.metadata.finalizers):
            remaining.causes[ref] = f"waiting for the finalizers {finalizers}"
            remaining.awaiting_finalizers.add(ref)
        else:
            remaining.causes[ref] = "it is being deleted"
        remaining.terminating.append(tracked)
        remaining.needs_recheck |= bool(tracked.watch.error)

    async def _is_still_needed(self, ref: ObjectRef) -> bool:
        """Whether another work, or the object's contents, need it. Raises if that cannot be decided yet."""
        if claim := await self._shared.work_listing(ref):
            if claim.will_own:
                raise MusterError(f"waiting for the work {claim.work_name} to adopt it")
            return True
        if not is_container(ref):
            return False
        work_name = await self._shared.work_with_objects_in(ref)
        contents = work_name and f"objects of the work {work_name}"
        contains_orphans = ref in self._containers_of_orphans
        if not contents and self._options.keep_occupied and not contains_orphans:
            contents = await self._deleter.find_foreign_object(ref, self._options.applied_work)
        if contents and self._options.wait_until_empty:
            raise MusterError(f"it contains {contents}")
        if contents or contains_orphans:
            logs.info(
                "orphaned, because it contains objects that must stay", object=str(ref), contains=contents
            )
        return bool(contents) or contains_orphans
