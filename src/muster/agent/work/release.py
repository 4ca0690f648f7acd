"""Lets go of objects. This is the only place where the agent deletes for good.

An object is deleted only if it carries this record's owner reference and no other record's, no other work is
about to take it, nothing in it is meant to stay, and it is still in the very state in which that was seen.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from muster.agent.work.applier import ATTEMPTS, patch_metadata
from muster.agent.work.executor import Executor
from muster.agent.work.occupants import stranger_in
from muster.agent.work.plan import Planner, Ref
from muster.agent.work.records import Entries, is_record_reference
from muster.agent.work.stakes import Stakes, containers_of, index_works, is_container
from muster.agent.work.tracker import Slot, Tracker
from muster.api.builtin import CRDS
from muster.api.work import AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed, look_up
from muster.kube.errors import Conflict, NotFound, Unreachable
from muster.manifests import order
from muster.runtime import logs
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently


@dataclass
class Remaining:
    """The objects that have not gone yet, each with the cause."""

    causes: dict[Ref, str] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    unwatched: bool = False  # Some cause will not end with a change to its object, so look again later.
    freed: set[Ref] = field(default_factory=set)  # Those that were owned, and stay without this owner.

    def describe(self) -> str:
        return "; ".join(f"{ref}: {cause}" for ref, cause in list(self.causes.items())[:10])


@dataclass(frozen=True)
class Terms:
    """How one record lets go."""

    user: str  # Hears when an object that remains changes.
    record: AppliedManifestWork
    spare: Callable[[Ref], bool] = lambda _: False  # These only lose the record's reference.
    executor: Executor | None = None
    # Works that are deleted together are seen one by one. So at first a Namespace or CRD that another work
    # occupies waits for that one, and only then is left in place.
    patient: bool = False
    keep_occupied: bool = False  # A Namespace or CRD also stays for objects that no work put there.


class Releaser:
    def __init__(self, tracker: Tracker, planner: Planner, works: Informer[ManifestWork]) -> None:
        self.tracker, self._planner = tracker, planner
        self._all, self._works = works, index_works(works)

    async def release(self, entries: Entries, terms: Terms) -> Remaining:
        return await _Release(self, Stakes(self._works, self._planner), entries, terms).run()

    async def stranger_in(self, container: Ref, record: AppliedManifestWork) -> str:
        records = {record.name, *(f"{record.spec.hub_hash}-{work.name}" for work in self._all)}
        return await stranger_in(self.tracker.client, self._planner.discovery, container, records)

    async def slot(self, user: str, ref: Ref, version: str) -> Slot | None:
        """The object's slot, read, at any version that is served. None if its resource is gone."""
        discovery = self._planner.discovery
        if resource := await discovery.by_plural(ref.group, version, ref.resource):
            slot = self.tracker.slot(user, resource, ref.name, ref.namespace)
            with suppress(NotServed):
                await slot.read()
                return slot
        if (resource := await discovery.current(ref.group, ref.resource)) is None:
            # A server that is starting has not listed all kinds yet.
            if await look_up(self.tracker.client, CRDS, f"{ref.resource}.{ref.group}".rstrip(".")):
                raise NotServed("its CRD exists, but no version of it is served")
            return None
        slot = self.tracker.slot(user, resource, ref.name, ref.namespace)
        await slot.read()
        return slot


class _Release:
    def __init__(self, releaser: Releaser, stakes: Stakes, entries: Entries, terms: Terms) -> None:
        self._releaser, self._stakes, self._entries, self._terms = releaser, stakes, entries, terms
        self._slots: dict[Ref, Slot] = {}
        self._remaining = Remaining()
        self._sheltering = {
            container for ref in entries if terms.spare(ref) for container in containers_of(ref)
        }

    async def run(self) -> Remaining:
        """Custom resources go first, while the controllers that remove their finalizers are still there.

        Namespaces and CRDs go last, since they would take with them whatever could not go by itself.
        """
        remaining = self._remaining
        await self._for_each(self._find, self._entries)
        waves: list[list[Ref]] = [[], [], []]
        for ref, slot in self._slots.items():
            early = self._terms.spare(ref) or order.rank(slot.resource.kind) == order.LAST
            waves[0 if early else 2 if is_container(ref) else 1].append(ref)
        await self._for_each(self._let_go, waves[0])
        if remaining.slots:
            remaining.causes |= dict.fromkeys(waves[1] + waves[2], "it goes after the custom resources")
            return remaining
        await self._for_each(self._let_go, waves[1])
        # An object whose deletion has begun may be waiting for pods that only its Namespace's deletion removes.
        begun = {ref for ref, slot in self._slots.items() if slot in remaining.slots}
        blocked = {container for ref in remaining.causes.keys() - begun for container in containers_of(ref)}
        remaining.causes |= {ref: "it goes after what is in it" for ref in waves[2] if ref in blocked}
        await self._for_each(self._let_go, [ref for ref in waves[2] if ref not in blocked])
        return remaining

    async def _for_each(self, step: Callable[[Ref], Awaitable[None]], refs: Iterable[Ref]) -> None:
        failures = {}

        async def guarded(ref: Ref) -> None:
            try:
                await step(ref)
            except Unreachable:
                raise
            except MusterError as error:
                failures[ref], self._remaining.unwatched = str(error), True

        known = self._remaining.causes
        self._remaining.causes = {}
        await map_concurrently(guarded, refs)
        # In a fixed order, so that the status does not change with the timing of requests.
        self._remaining.causes = known | dict(sorted((self._remaining.causes | failures).items()))

    async def _find(self, ref: Ref) -> None:
        if slot := await self._releaser.slot(self._terms.user, ref, self._entries[ref].version):
            self._slots[ref] = slot

    async def _let_go(self, ref: Ref) -> None:
        slot = self._slots[ref]
        async with slot.lock:
            for _ in range(ATTEMPTS):
                with suppress(Conflict, NotFound):
                    return await self._attempt(ref, slot)
        raise MusterError("it keeps changing")

    async def _attempt(self, ref: Ref, slot: Slot) -> None:
        document, terms, remaining = await slot.read(), self._terms, self._remaining
        if document is None:
            return
        live = slot.json(document)
        references = live["metadata"].get("ownerReferences", [])
        others = [each for each in references if each["uid"] != terms.record.metadata.uid]
        if others == references:
            return
        if terms.spare(ref) or any(map(is_record_reference, others)) or await self._stays(ref):
            await patch_metadata(slot, live, ownerReferences=others)
            remaining.freed.add(ref)
            return
        if not document.deleting:
            if terms.executor:
                await terms.executor.check(ref, slot.resource.version, "delete")
            document = await slot.write(slot.watch.client.delete(slot.resource, document, unchanged=True))
        if document is not None:
            finalizers = ", ".join(document.metadata.finalizers)
            remaining.causes[ref] = (
                f"waiting for the finalizers {finalizers}" if finalizers else "it is being deleted"
            )
            remaining.slots.append(slot)
            remaining.unwatched |= bool(slot.watch.problem)

    async def _stays(self, ref: Ref) -> bool:
        """Raises if that cannot be said yet."""
        if claim := await self._stakes.claimant(ref):
            work, will_own = claim
            if will_own:
                raise MusterError(f"waiting for the work {work} to take it over")
            return True
        if not is_container(ref):
            return False
        work = await self._stakes.occupant(ref)
        occupant = work and f"objects of the work {work}"
        if not occupant and self._terms.keep_occupied and ref not in self._sheltering:
            occupant = await self._releaser.stranger_in(ref, self._terms.record)
        if occupant and self._terms.patient:
            raise MusterError(f"it holds {occupant}")
        if occupant or ref in self._sheltering:
            logs.info("left in place, because it holds objects that stay", object=str(ref), holds=occupant)
        return bool(occupant) or ref in self._sheltering
