"""Lets go of objects. This is the only place where the agent deletes for good.

An object is deleted only if it carries this record's owner reference, no other record's, and no other work is
about to take it, and only in the very state in which that was seen.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec

from muster.agent.work.applier import ATTEMPTS, patch_metadata
from muster.agent.work.executor import Executor
from muster.agent.work.plan import Planner, Ref
from muster.agent.work.records import Entries, is_record_reference
from muster.agent.work.tracker import Slot, Tracker
from muster.api.builtin import CRDS
from muster.api.meta import Model, ObjectMeta
from muster.api.work import AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed, look_up
from muster.kube.discovery import Discovery
from muster.kube.errors import Conflict, NotFound, Unreachable
from muster.manifests import order
from muster.runtime.informer import Informer
from muster.runtime.tasks import each


@dataclass
class Remaining:
    """The objects that have not gone yet, each with the cause."""

    causes: dict[Ref, str] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    unwatched: bool = False  # Some cause will not end with a change to its object, so look again later.

    def describe(self) -> str:
        return "; ".join(f"{ref}: {cause}" for ref, cause in sorted(self.causes.items())[:10])


class _Head(Model):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


def _named(work: ManifestWork) -> Iterator[Hashable]:
    for raw in work.spec.workload.manifests:
        head = msgspec.json.decode(raw, type=_Head)
        # Whether the namespace counts depends on the kind, which is not known here.
        yield head.metadata.name, head.metadata.namespace
        yield head.metadata.name, ""


class Releaser:
    def __init__(
        self, tracker: Tracker, discovery: Discovery, planner: Planner, works: Informer[ManifestWork]
    ) -> None:
        self.tracker, self._discovery, self._planner = tracker, discovery, planner
        self._naming = works.index("objects", _named)

    async def release(
        self,
        user: str,
        record: AppliedManifestWork,
        entries: Entries,
        *,
        spare: Callable[[Ref], bool] = lambda _: False,
        executor: Executor | None = None,
    ) -> Remaining:
        """Objects that `spare` names only lose the record's reference. `user` hears when the others change.

        Custom resources go before the rest, while the controllers that remove their finalizers are still there.
        """
        remaining = Remaining()
        slots: dict[Ref, Slot] = {}

        async def find(ref: Ref) -> None:
            if slot := await self.slot(user, ref, entries[ref].version):
                slots[ref] = slot

        async def let_go(ref: Ref) -> None:
            if cause := await self._let_go(record, ref, slots[ref], spare(ref), executor):
                remaining.causes[ref] = cause
                remaining.slots.append(slots[ref])
                remaining.unwatched |= bool(slots[ref].watch.problem)

        async def guarded(step: Callable[[Ref], Awaitable[None]], ref: Ref) -> None:
            try:
                await step(ref)
            except Unreachable:
                raise
            except MusterError as error:
                remaining.causes[ref], remaining.unwatched = str(error), True

        await each(partial(guarded, find), entries)
        early = [
            ref for ref, slot in slots.items() if spare(ref) or order.rank(slot.resource.kind) == order.LAST
        ]
        await each(partial(guarded, let_go), early)
        late = slots.keys() - set(early)
        if any(slot.live and slot.live.deleting for slot in remaining.slots):
            remaining.causes |= dict.fromkeys(late, "it goes after the custom resources")
        else:
            await each(partial(guarded, let_go), late)
        return remaining

    async def slot(self, user: str, ref: Ref, version: str) -> Slot | None:
        """The object's slot, read, at any version that is served. None if its resource is gone."""
        if resource := await self._discovery.by_plural(ref.group, version, ref.resource):
            slot = self.tracker.slot(user, resource, ref.name, ref.namespace)
            with suppress(NotServed):
                await slot.read()
                return slot
        if (resource := await self._discovery.current(ref.group, ref.resource)) is None:
            # A server that is starting has not listed all kinds yet.
            if await look_up(self.tracker.client, CRDS, f"{ref.resource}.{ref.group}".rstrip(".")):
                raise NotServed("its CRD exists, but no version of it is served")
            return None
        slot = self.tracker.slot(user, resource, ref.name, ref.namespace)
        await slot.read()
        return slot

    async def _let_go(
        self, record: AppliedManifestWork, ref: Ref, slot: Slot, spare: bool, executor: Executor | None
    ) -> str:
        """Returns why the object has to stay on the record, if it has to."""
        async with slot.lock:
            for _ in range(ATTEMPTS):
                with suppress(Conflict, NotFound):
                    return await self._attempt(record, ref, slot, spare, executor)
        raise MusterError("it keeps changing")

    async def _attempt(
        self, record: AppliedManifestWork, ref: Ref, slot: Slot, spare: bool, executor: Executor | None
    ) -> str:
        document = await slot.read()
        if document is None:
            return ""
        live = slot.json(document)
        references = live["metadata"].get("ownerReferences", [])
        others = [each for each in references if each["uid"] != record.metadata.uid]
        if others == references:
            return ""
        if spare or any(map(is_record_reference, others)) or await self._stays_for_another(ref):
            await patch_metadata(slot, live, ownerReferences=others)
            return ""
        if not document.deleting:
            if executor:
                await executor.check(ref, slot.resource.version, "delete")
            document = await slot.write(self.tracker.client.delete(slot.resource, document, unchanged=True))
        if document is None:
            return ""
        finalizers = ", ".join(document.metadata.finalizers)
        return f"waiting for the finalizers {finalizers}" if finalizers else "it is being deleted"

    async def _stays_for_another(self, ref: Ref) -> bool:
        """An object that moves between works must survive, in whichever order their edits are seen."""
        for work in self._naming[ref.name, ref.namespace]:
            for item in [] if work.deleting else await self._planner.plan(work):
                if item.ref == ref and item.strategy.type != "ReadOnly":
                    if item.owned:
                        raise MusterError(f"waiting for the work {work.name} to take it over")
                    return True
        return False
