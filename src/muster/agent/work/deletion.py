"""Carries out the decisions on a work's objects: deletes them, or lets go of them and lists what is kept.

An object is deleted only if it has not changed since the decision. One that is kept is first annotated, then listed
on the hub, and only then let go of, so that a kill at any point loses no track of it.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from muster.agent.work import ownership
from muster.agent.work.applied_work import Inventory, applied_work_name
from muster.agent.work.data import VOLUME_CLAIMS
from muster.agent.work.deletion_decision import DeletionDecider, DeletionDecision, DeletionRules, claim_ref
from muster.agent.work.executor import ExecutorChecker
from muster.agent.work.kept_lists import KeptLists
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.resolver import ManifestResolver, ObjectRef
from muster.agent.work.shared_objects import SharedObjects, containers_of, index_works, is_container
from muster.agent.work.tracker import WRITE_ATTEMPTS, TrackedObject
from muster.api.kept import KEPT_FROM, KeptObject
from muster.api.meta import Json, Object
from muster.api.reasons import kept as reasons
from muster.api.work import AppliedManifestWork, ManifestWork
from muster.errors import MusterError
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
    paused: list[TrackedObject] = field(default_factory=list)
    awaiting_finalizers: set[ObjectRef] = field(default_factory=set)
    needs_recheck: bool = False  # No watch event will signal the end of some cause.

    def describe(self) -> str:
        """Objects that wait for finalizers come first, because the others often wait for them."""
        refs = sorted(self.causes, key=lambda ref: ref not in self.awaiting_finalizers)
        return listed((f"{ref}: {self.causes[ref]}" for ref in refs), 10, "; ")


@dataclass(frozen=True)
class DeletionOptions:
    subscriber: str  # The tracker notifies this key when a remaining object changes.
    applied_work: AppliedManifestWork
    labels: Mapping[str, str]  # The work's, for its KeptObjects.
    rules: DeletionRules
    executor: ExecutorChecker | None = None


def describe_termination(live: Json) -> str:
    """What an object that is being deleted waits for. A Namespace says that in its conditions."""
    if finalizers := ", ".join(live["metadata"].get("finalizers") or ()):
        return f"waiting for the finalizers {finalizers}"
    conditions = live.get("status", {}).get("conditions") or [] if live["kind"] == "Namespace" else []
    blockers = [found.get("message", "") for found in conditions if found["status"] == "True"]
    return ": ".join(["it is being deleted", *blockers[:1]])


class Deleter:
    def __init__(
        self,
        reader: ObjectReader,
        resolver: ManifestResolver,
        works: Informer[ManifestWork],
        kept_lists: KeptLists,
    ) -> None:
        self._reader, self._resolver, self._kept_lists = reader, resolver, kept_lists
        self._works, self._index = works, index_works(works)

    async def delete(self, objects: Inventory, options: DeletionOptions) -> RemainingObjects:
        reader, applied_work = self._reader, options.applied_work
        names = {applied_work_name(applied_work.spec.hub_hash, work.name) for work in self._works}
        decider = DeletionDecider(
            reader.client,
            reader.discovery,
            SharedObjects(self._index, self._resolver),
            names | {applied_work.name},
            applied_work.metadata.uid,
            options.rules,
            objects,
        )
        return await _Deletion(reader, self._kept_lists, decider, objects, options).run()


class _Deletion:
    """One attempt to delete a set of objects."""

    def __init__(
        self,
        reader: ObjectReader,
        kept_lists: KeptLists,
        decider: DeletionDecider,
        objects: Inventory,
        options: DeletionOptions,
    ) -> None:
        self._reader, self._kept_lists, self._decider = reader, kept_lists, decider
        self._objects, self._options = objects, options
        self._writer = options.executor.client if options.executor else reader.client
        self._work_name = options.applied_work.spec.manifest_work_name
        self._tracked: dict[ObjectRef, TrackedObject] = {}
        self._to_list: dict[ObjectRef, KeptObject] = {}
        self._remaining = RemainingObjects()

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
            early = self._options.rules.should_orphan(ref) or order.rank(tracked.resource.kind) == order.LAST
            (first if early else containers if is_container(ref) else ordinary).append(ref)
        await self._delete_or_keep(first)
        if remaining.terminating:
            remaining.causes |= dict.fromkeys(
                ordinary + containers, "waiting for the custom resources to be deleted"
            )
            return remaining
        await self._delete_or_keep(ordinary)
        # A terminating object may be waiting for pods that only the deletion of its Namespace removes.
        terminating = {ref for ref, tracked in self._tracked.items() if tracked in remaining.terminating}
        blocked = {
            container for ref in remaining.causes.keys() - terminating for container in containers_of(ref)
        }
        remaining.causes |= {
            ref: "waiting for its contents to be deleted" for ref in containers if ref in blocked
        }
        await self._delete_or_keep([ref for ref in containers if ref not in blocked])
        return remaining

    async def _delete_or_keep(self, refs: Sequence[ObjectRef]) -> None:
        self._to_list = {}
        await self._for_each(
            lambda ref: self._tracked[ref].change(lambda live: self._attempt(ref, live)), refs
        )
        if not self._to_list:
            return
        try:
            await self._list(list(self._to_list.values()))
        except Unreachable:
            raise
        except MusterError as error:
            cause = f"it is kept, but cannot be listed on the hub: {error}"
            self._remaining.causes |= dict.fromkeys(sorted(self._to_list), cause)
            self._remaining.needs_recheck = True
            return
        await self._for_each(
            lambda ref: self._tracked[ref].change(lambda live: self._let_go(ref, live)), self._to_list
        )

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
        if tracked := await self._reader.read(self._options.subscriber, ref, self._objects[ref].version):
            self._tracked[ref] = tracked

    async def _attempt(self, ref: ObjectRef, live: Json) -> None:
        tracked, decision = self._tracked[ref], await self._decider.decide(ref, live)
        if decision.action == "Delete":
            await self._delete(ref, live, decision)
        elif decision.reason == reasons.PAUSED:
            self._remaining.causes[ref] = decision.message
            self._remaining.paused.append(tracked)
        elif decision.action == "Wait":
            raise MusterError(decision.message)
        elif decision.is_listed:
            await tracked.set_ownership(live, ownership.owners_of(live), kept_from=self._work_name)
            self._to_list[ref] = _entry(
                ref, tracked.resource.version, live, decision.reason, decision.message
            )
        else:
            await self._let_go(ref, live)

    async def _let_go(self, ref: ObjectRef, live: Json) -> None:
        owners = ownership.owners_without(live, self._options.applied_work.metadata.uid)
        await self._tracked[ref].set_ownership(live, owners)

    async def _delete(self, ref: ObjectRef, live: Json, decision: DeletionDecision) -> None:
        tracked, remaining = self._tracked[ref], self._remaining
        if not live["metadata"].get("deletionTimestamp"):
            await self._check_executor(ref, tracked.resource.version)
            for claim in decision.deleted_claims:
                await self._check_executor(claim_ref(claim), VOLUME_CLAIMS.version)
            # Claims that are to go are listed too, because nothing else records them once the StatefulSet is gone.
            marked = await self._list_claims(ref, [*decision.kept_claims, *decision.deleted_claims])
            if (document := await tracked.delete(live, self._writer)) is not None:
                live = tracked.json(document)
            for claim in decision.deleted_claims:
                await self._delete_claim(marked.get(claim.metadata.uid))
            if document is None:
                return
        remaining.causes[ref] = describe_termination(live)
        if live["metadata"].get("finalizers"):
            remaining.awaiting_finalizers.add(ref)
        remaining.terminating.append(tracked)
        remaining.needs_recheck |= bool(tracked.watch.error)

    async def _delete_claim(self, claim: Object | None) -> None:
        """Deletes only a version that has been checked. A claim that stays is listed already."""
        client = self._reader.client
        for _ in range(WRITE_ATTEMPTS):
            if claim is None or not await self._decider.may_still_delete(claim):
                return
            with suppress(Conflict):
                await self._writer.delete(VOLUME_CLAIMS, claim, unchanged=True)
                return
            latest = await client.find(VOLUME_CLAIMS, claim.name, claim.metadata.namespace)
            claim = latest if latest and latest.metadata.uid == claim.metadata.uid else None

    async def _list_claims(self, stateful_set: ObjectRef, claims: Sequence[Object]) -> dict[str, Object]:
        """Returns those that still exist, by UID, as they are after being annotated."""
        entries: list[KeptObject] = []
        marked: dict[str, Object] = {}
        message = f"it was a volume of the StatefulSet {stateful_set.name}"

        async def mark(claim: Object) -> None:
            ref = claim_ref(claim)
            metadata = {"uid": claim.metadata.uid, "annotations": {KEPT_FROM: self._work_name}}
            with suppress(NotFound):
                marked[claim.metadata.uid] = await self._reader.client.patch(
                    VOLUME_CLAIMS, ref.name, ref.namespace, {"metadata": metadata}
                )
                head = {"kind": VOLUME_CLAIMS.kind, "metadata": metadata}
                entries.append(_entry(ref, VOLUME_CLAIMS.version, head, reasons.DATA, message))

        await map_concurrently(mark, claims)
        if entries:
            await self._list(entries)
        return marked

    async def _list(self, entries: Sequence[KeptObject]) -> None:
        await self._kept_lists.add(self._work_name, self._options.labels, entries)
        for entry in entries:
            logs.info(
                "object is kept", work=self._work_name, kind=entry.kind, object=entry.name, why=entry.message
            )

    async def _check_executor(self, ref: ObjectRef, version: str) -> None:
        if self._options.executor:
            await self._options.executor.check(ref, version, "delete")


def _entry(ref: ObjectRef, version: str, live: Json, reason: str, message: str) -> KeptObject:
    uid = live["metadata"]["uid"]
    return KeptObject(
        version, ref.resource, live["kind"], ref.name, reason, ref.group, ref.namespace, uid, message
    )
