"""The writes that give a work its replica set's template."""

from muster.api.meta import Object
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORKS, WorkSummary
from muster.runtime.informer import Informer
from muster.works.template import Stamp, Template, last_stamp
from muster.works.writer import Owner, WorkChange, WorkWriter, stamp_time


class Writer:
    def __init__(self, works: Informer[WorkSummary], template: Template) -> None:
        self._writer, self._client, self._template = WorkWriter.through(works), works.client, template

    async def create(self, name: str, cluster: str, labels: dict[str, str]) -> None:
        owner = Owner(labels[REPLICA_SET_LABEL], _owner_of, "this replica set")
        change = WorkChange(self._template.text, labels, stamp=Stamp(self._template.hash, 1, stamp_time()))
        await self._writer.create(name, cluster, change, owner)

    async def update(self, work: WorkSummary, labels: dict[str, str]) -> None:
        only_these = dict.fromkeys(work.metadata.labels) | labels
        stamp = Stamp(self._template.hash, 0, stamp_time())
        await self._writer.update(work, WorkChange(self._template.text, only_these, stamp=stamp))

    async def identify(self, work: WorkSummary) -> None:
        """For a work with no valid stamp: undoes a hand edit, or records which spec it has."""
        live = await self._client.find(WORKS, work.name, work.metadata.namespace)
        if live is None or live.metadata.resource_version != work.metadata.resource_version:
            return  # The watch is about to tell.
        actual, before = Template.of(live.spec).hash, last_stamp(work)
        if before and before.hash == self._template.hash != actual:
            await self.update(work, work.metadata.labels)
        else:
            await self.mark(work, stamp=Stamp(actual, work.metadata.generation, stamp_time()))

    async def mark(
        self, work: WorkSummary, labels: dict[str, str] | None = None, stamp: Stamp | None = None
    ) -> None:
        await self._writer.update(work, WorkChange(labels=labels or {}, stamp=stamp))


def _owner_of(work: Object) -> str:
    return work.metadata.labels.get(REPLICA_SET_LABEL, "")
