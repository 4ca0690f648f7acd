"""The requests that give a work its template. Each but `create` fails if the work has changed meanwhile."""

from msgspec.structs import replace

from muster import clock
from muster.api.meta import Json, Object
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORK_SUMMARIES, WORKS, WorkSummary
from muster.errors import MusterError
from muster.hub.replicasets.template import Stamp, Template, last_stamp
from muster.kube.client import MANAGER
from muster.kube.errors import Conflict
from muster.kube.patch import JSON_PATCH
from muster.runtime.informer import Informer


class NameTaken(MusterError):
    pass


def stamp_time() -> float:
    return round(clock.now(), 3)


class Writer:
    def __init__(self, works: Informer[WorkSummary], template: Template) -> None:
        self._works, self._client, self._template = works, works.client, template

    async def create(self, name: str, cluster: str, labels: dict[str, str]) -> None:
        stamp = Stamp(self._template.hash, 1, stamp_time())
        metadata = {"labels": labels, "annotations": stamp.annotation()}
        try:
            await self._works.create(WORKS.body(name, cluster, metadata, spec=self._template.text))
        except Conflict:
            found = await self._client.find(WORK_SUMMARIES, name, cluster)
            if found is None:
                raise
            owner = found.metadata.labels.get(REPLICA_SET_LABEL)
            if owner == labels[REPLICA_SET_LABEL]:  # The cache is behind.
                self._works.observe(found)
            elif owner is None and last_stamp(found):  # Ours, with its label edited away.
                await self.mark(found, labels)
            else:
                raise NameTaken(f"a work named {name} is there already, and is not ours") from None

    async def update(self, work: Object, labels: dict[str, str]) -> None:
        """A JSON patch, because a merge patch would need the old spec to know what to take out."""
        meta = work.metadata
        stamp = Stamp(self._template.hash, meta.generation + 1, stamp_time())
        values = {
            "/metadata/uid": meta.uid,
            "/metadata/resourceVersion": meta.resource_version,
            "/metadata/labels": labels,
            "/metadata/annotations": meta.annotations | stamp.annotation(),
            "/spec": self._template.text,
        }
        answer = await self._client.request(
            "PATCH",
            WORKS.path(meta.name, meta.namespace),
            [{"op": "add", "path": path, "value": value} for path, value in values.items()],
            params={"fieldManager": MANAGER},
            content_type=JSON_PATCH,
        )
        written = self._works.observe(WORK_SUMMARIES.decode(answer))
        if written.metadata.generation != stamp.generation:  # Admission made it what it already was.
            await self.mark(written, stamp=replace(stamp, generation=written.metadata.generation))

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
        """Changes metadata alone, which leaves the generation and the agent's reports standing."""
        metadata: Json = {"labels": labels or {}, "annotations": stamp.annotation() if stamp else {}}
        await self._works.update(work, {"metadata": metadata})
