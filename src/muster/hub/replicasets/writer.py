"""Writes a replica set's template, labels and stamp to its works."""

import msgspec

from muster.api.cluster import ManagedCluster
from muster.api.meta import Json, Object
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORKS, WorkSummary
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.works.restored import RestoredStamp, is_as_restored
from muster.works.sealer import Sealer
from muster.works.sealing import NOT_JOINED, PLAIN, SEALED_TO, key_id_of
from muster.works.template import Stamp, WorkTemplate, last_stamp
from muster.works.writer import Owner, Refused, WorkChange, WorkWriter, stamp_time


class TemplateWriter:
    def __init__(
        self, works: Informer[WorkSummary], clusters: Cache[ManagedCluster], template: WorkTemplate
    ) -> None:
        self._clusters, self._sealer = clusters, Sealer(works.client)
        self._writer, self._client, self._template = WorkWriter.through(works), works.client, template
        self.from_backup = False  # Whether the replica set is unedited since a restore.

    async def create(self, name: str, cluster: str, labels: dict[str, str]) -> None:
        owner = Owner(labels[REPLICA_SET_LABEL], _owner_of, "this replica set")
        spec, annotations = await self._spec_for(cluster)
        change = WorkChange(spec, labels, annotations, Stamp(self._template.hash, 1, stamp_time()))
        await self._writer.create(name, cluster, change, owner)

    async def update(self, work: WorkSummary, labels: dict[str, str]) -> None:
        exact_labels = dict.fromkeys(work.metadata.labels) | labels
        stamp = Stamp(self._template.hash, 0, stamp_time())
        held = self.from_backup and is_as_restored(work)
        spec, annotations = await self._spec_for(work.metadata.namespace)
        change = WorkChange(spec, exact_labels, annotations, RestoredStamp(stamp) if held else stamp)
        await self._writer.update(work, change)

    def needs_resealing(self, work: WorkSummary) -> bool:
        """For a work that has the template."""
        cluster = self._clusters.get(work.metadata.namespace) if self._template.has_secrets else None
        sealed_to = work.metadata.annotations.get(SEALED_TO, PLAIN)
        return cluster is not None and key_id_of(cluster) not in (None, sealed_to)

    async def _spec_for(self, name: str) -> tuple[Json | msgspec.Raw, dict[str, str | None]]:
        if not self._template.has_secrets:
            return self._template.text, {SEALED_TO: None}
        if (cluster := self._clusters.get(name)) is None or (key_id := key_id_of(cluster)) is None:
            raise Refused(NOT_JOINED)
        spec = await self._sealer.seal_spec(msgspec.json.decode(self._template.text), cluster)
        return spec, {SEALED_TO: key_id}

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
