"""Writes a replica set's template, labels and stamp to its works."""

from muster.api.meta import Object
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORKS, WorkSummary
from muster.runtime.informer import Informer
from muster.works.restored import RestoredStamp, is_as_restored
from muster.works.template import Stamp, WorkTemplate, last_stamp
from muster.works.writer import Owner, WorkChange, WorkWriter, stamp_time


class TemplateWriter:
    def __init__(self, works: Informer[WorkSummary], template: WorkTemplate) -> None:
        self._writer, self._client, self._template = WorkWriter.through(works), works.client, template
        self.from_backup = False  # Whether the replica set is unedited since a restore.

    async def create(self, name: str, cluster: str, labels: dict[str, str]) -> None:
        owner = Owner(labels[REPLICA_SET_LABEL], _owner_of, "this replica set")
        change = WorkChange(self._template.text, labels, stamp=Stamp(self._template.hash, 1, stamp_time()))
        await self._writer.create(name, cluster, change, owner)

    async def update(self, work: WorkSummary, labels: dict[str, str]) -> None:
        exact_labels = dict.fromkeys(work.metadata.labels) | labels
        stamp = Stamp(self._template.hash, 0, stamp_time())
        held = self.from_backup and is_as_restored(work)
        change = WorkChange(self._template.text, exact_labels, stamp=RestoredStamp(stamp) if held else stamp)
        await self._writer.update(work, change)

    async def restamp(self, work: WorkSummary) -> None:
        """For a work with no valid stamp: undoes a manual edit, or records which spec it has."""
        live = await self._client.find(WORKS, work.name, work.metadata.namespace)
        if live is None or live.metadata.resource_version != work.metadata.resource_version:
            return  # The watch will report the change.
        actual, before = WorkTemplate.of(live.spec).hash, last_stamp(work)
        if before and before.hash == self._template.hash != actual:
            await self.update(work, work.metadata.labels)
        else:
            await self.update_metadata(work, stamp=Stamp(actual, work.metadata.generation, stamp_time()))

    async def update_metadata(
        self, work: WorkSummary, labels: dict[str, str] | None = None, stamp: Stamp | None = None
    ) -> None:
        await self._writer.update(work, WorkChange(labels=labels or {}, stamp=stamp))


def _owner_of(work: Object) -> str:
    return work.metadata.labels.get(REPLICA_SET_LABEL, "")
