"""Deletes kept objects through OCM's agent, which deletes only what a work owns.

A temporary work first only reads the objects, so that it creates none that is absent. It then adopts those that
exist, and is deleted. Until that deletion, giving up leaves every object in place.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress

from muster.admin.releases.kept import remove_entries
from muster.admin.waiting import watch_until
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.conditions import find
from muster.api.kept import DELETE_DATA, KeptObject, KeptObjects
from muster.api.meta import Document, Json
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED, AVAILABLE, WORKS, ManifestWork
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.manifests.identity import Identity
from muster.releases.release_work import ReleaseWork
from muster.runtime.informer import Informer
from muster.runtime.tasks import Result
from muster.works.orphaning import awaits_agent, orphans_all
from muster.works.reports import apply_failures, current_conditions
from muster.works.writer import Owner, WorkChange, WorkWriter

PRUNE_LABEL = "fleet.muster.dev/temporary-prune"
# Any work of that name is in the way, also another prune's.
_OWNER = Owner("prune", lambda _: "", "this prune")


def is_container(entry: KeptObject) -> bool:
    return (entry.group, entry.kind) in (("", NAMESPACES.kind), (CRDS.group, CRDS.kind))


def holds(entry: KeptObject, objects: Collection[Identity]) -> bool:
    """Whether deleting the entry could take one of the objects along. A CRD's name does not give its kind."""
    if not is_container(entry):
        return False
    if entry.kind == NAMESPACES.kind:
        return any(namespace == entry.name for _, _, namespace, _ in objects)
    return any(group == entry.name.partition(".")[2] for group, _, _, _ in objects)


async def prune_unchecked(
    hub: Client, kept: KeptObjects, entries: Sequence[KeptObject], timeout: float
) -> None:
    """Deletes these of the list's objects, and their entries. It spares what a work on the cluster still names."""
    if not entries:
        return
    work = _TemporaryWork(hub, f"{kept.name}.prune", kept.metadata.namespace, timeout)
    await work.remove_leftover()
    in_use = await work.objects_of_others()
    adopted = {entry.identity for entry in entries} & in_use
    entries = [entry for entry in entries if entry.identity not in adopted and not holds(entry, in_use)]
    if entries:
        try:
            await work.adopt(await work.existing(entries))
            now_in_use = await work.objects_of_others()
            if any(entry.identity in now_in_use or holds(entry, now_in_use) for entry in entries):
                raise MusterError("someone has applied one of the objects meanwhile, so nothing was deleted")
        except BaseException:
            with suppress(MusterError):
                await work.abandon(wait=False)
            raise
        await work.delete()
    await remove_entries(hub, kept, adopted | {entry.identity for entry in entries})


class _TemporaryWork:
    def __init__(self, hub: Client, name: str, cluster: str, timeout: float) -> None:
        self._hub, self._name, self._cluster, self._timeout = hub, name, cluster, timeout
        self._writer = WorkWriter(hub, WORKS)
        self._uid, self._generation = "", 0  # Another prune's work has the same name.

    async def objects_of_others(self) -> set[Identity]:
        works = await self._hub.list(WORKS.seen_as(Document), self._cluster)
        others = [await ReleaseWork.read(self._hub, work) for work in works if work.name != self._name]
        return {which for work in others for which in work.objects}

    async def existing(self, entries: Sequence[KeptObject]) -> list[KeptObject]:
        consent = {DELETE_DATA: "true"}  # The cluster may have Muster's agent by now.
        change = WorkChange(_spec(entries, "ReadOnly"), labels={PRUNE_LABEL: "true"}, annotations=consent)
        created = await self._writer.create(self._name, self._cluster, change, _OWNER)
        self._uid, self._generation = created.metadata.uid, created.metadata.generation
        work = await self._until(lambda work: len(_presence(work)) == len(entries))
        presence = _presence(work)
        return [entry for ordinal, entry in enumerate(entries) if presence[ordinal]]

    async def adopt(self, entries: Sequence[KeptObject]) -> None:
        if entries:
            change = WorkChange(_spec(entries, "CreateOnly"))
            written = await self._change(lambda work: self._writer.update(work, change))
            self._generation = written.metadata.generation
            work = await self._until(lambda work: APPLIED in current_conditions(work))
            if failures := apply_failures(work, work.status.resource_status.manifests):
                raise MusterError(failures[0].message)

    async def delete(self) -> None:
        await self._change(lambda work: self._writer.delete(work, "its objects are pruned"))
        await self._until_gone()

    async def remove_leftover(self) -> None:
        """Abandons the work of an interrupted prune. Any other work of this name stays, and is in the way."""
        work = await self._hub.find(WORKS, self._name, self._cluster)
        if work and PRUNE_LABEL in work.metadata.labels:
            self._uid = work.metadata.uid
            await self.abandon()

    async def abandon(self, *, wait: bool = True) -> None:
        """Removes the work, but none of its objects. Without `wait`, one that may own objects stays, orphaning them."""
        while (work := await self._find()) and not work.deleting:
            if work.metadata.generation > 1:
                await self._writer.orphan_all(work)
                if not wait:
                    return
                work = await self._until(
                    lambda work: orphans_all(work.spec.delete_option) and not awaits_agent(work)
                )
            with suppress(Conflict):
                await self._writer.delete(work, "the prune was abandoned")
                break
        if wait:
            await self._until_gone()

    async def _find(self) -> ManifestWork | None:
        work = await self._hub.find(WORKS, self._name, self._cluster)
        return work if work and work.metadata.uid == self._uid else None

    async def _change(self, write: Callable[[ManifestWork], Awaitable[Result]]) -> Result:
        """Writes to the work only while it has the spec that this command gave it."""
        while True:
            work = await self._find()
            if work is None or work.metadata.generation != self._generation:
                raise MusterError(f"someone else has changed or deleted the work {self._name} meanwhile")
            with suppress(Conflict):  # With the agent, which writes the status.
                return await write(work)

    async def _until_gone(self) -> None:
        works = Informer(self._hub, WORKS, self._cluster, name=self._name)
        cause = "its agent is still deleting the objects"
        await watch_until(works, lambda: cause if self._is_among(works) else "", self._timeout)

    def _is_among(self, works: Iterable[ManifestWork]) -> bool:
        return any(work.metadata.uid == self._uid for work in works)

    async def _until(self, reached: Callable[[ManifestWork], bool]) -> ManifestWork:
        works = Informer(self._hub, WORKS, self._cluster, name=self._name)

        def obstacle() -> str:
            if not self._is_among(works):
                raise MusterError(f"someone else has deleted the work {self._name} meanwhile")
            return (
                ""
                if all(map(reached, works))
                else "its agent has not reported on the objects, so nothing was deleted"
            )

        await watch_until(works, obstacle, self._timeout)
        return next(iter(works))


def _presence(work: ManifestWork) -> dict[int, bool]:
    """By ordinal, whether each object exists, as far as the agent has said."""
    manifests = work.status.resource_status.manifests
    presence = {
        manifest.resource_meta.ordinal: available.status == "True"
        for manifest in manifests
        if (available := find(manifest.conditions, AVAILABLE)) and available.status != "Unknown"
    }
    return presence | {
        failure.manifest.ordinal: False
        for failure in apply_failures(work, manifests)
        if failure.manifest and failure.reason == reasons.KIND_NOT_SERVED
    }


def _spec(entries: Sequence[KeptObject], strategy: str) -> Json:
    manifests = [
        {
            "apiVersion": f"{entry.group}/{entry.version}".lstrip("/"),
            "kind": entry.kind,
            "metadata": {"name": entry.name} | ({"namespace": entry.namespace} if entry.namespace else {}),
        }
        for entry in entries
    ]
    configs = [
        {
            "resourceIdentifier": {"group": group, "resource": resource, "namespace": "*", "name": "*"},
            "updateStrategy": {"type": strategy},
        }
        for group, resource in sorted({(entry.group, entry.resource) for entry in entries})
    ]
    return {"workload": {"manifests": manifests}, "manifestConfigs": configs}
