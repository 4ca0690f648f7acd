"""The requests that create, change and delete a ManifestWork. An update fails if the work has changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import msgspec

from muster import clock
from muster.api.meta import Json, Object, Resource
from muster.api.reasons import work as reasons
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import MANAGER, Client
from muster.kube.errors import Conflict
from muster.kube.patch import JSON_PATCH
from muster.runtime import logs
from muster.runtime.informer import Informer

View = TypeVar("View", bound=Object)


class Refused(MusterError):
    """A write that Muster itself will not make. The text is the whole cause."""


class Stamp(Protocol):
    """An annotation that says what was written and which generation that became.

    The hub caches no manifests. Any other edit of the spec moves the generation, which voids the stamp.
    """

    def annotation_at(self, generation: int) -> dict[str, str]: ...


def stamp_time() -> float:
    return round(clock.now(), 3)


@dataclass(frozen=True)
class WorkChange:
    """Labels and annotations are merged into those that the work has, and None removes one."""

    spec: Json | msgspec.Raw | None = None  # It replaces the whole spec.
    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    stamp: Stamp | None = None
    owner_references: Sequence[Json] = ()
    # Drops the work's managedFields for good. They would double the size of one with stored content.
    untracked: bool = False


@dataclass(frozen=True)
class Owner:
    """Tells a writer's own works from those of others."""

    key: str
    of: Callable[[Object], str]  # The key of a work's owner, from its labels. Empty if it has none.
    title: str  # As in "was not made by ...".


class WorkWriter(Generic[View]):
    def __init__(
        self, client: Client, resource: Resource[View], observe: Callable[[View], View] = lambda work: work
    ) -> None:
        self._client, self._resource, self._observe = client, resource, observe

    @classmethod
    def through(cls, informer: Informer[View]) -> Self:
        """A writer whose writes show in this cache at once."""
        return cls(informer.client, informer.resource, informer.observe)

    async def create(self, name: str, cluster: str, change: WorkChange, owner: Owner, **params: str) -> View:
        """Raises Refused if the name is another's, and Conflict if the owner has the work but did not know."""
        stamp = change.stamp.annotation_at(1) if change.stamp else {}
        metadata: Json = {
            "labels": _merged({}, change.labels),
            "annotations": _merged(stamp, change.annotations),
        }
        if change.owner_references:
            metadata["ownerReferences"] = change.owner_references
        try:
            body = WORKS.body(name, cluster, metadata, spec=change.spec)
            return self._observe(await self._client.create(self._resource, body, **params))
        except Conflict:
            found = await self._client.find(self._resource, name, cluster)
            if found and not owner.of(found) and stamp.keys() & found.metadata.annotations.keys():
                await self.update(found, WorkChange(labels=change.labels))  # Someone has removed our labels.
            elif found and owner.of(found) != owner.key:
                message = f"a work named {name} is there already, and was not made by {owner.title}"
                raise Refused(message, reason=reasons.NAME_TAKEN) from None
            elif found:
                self._observe(found)
            raise

    async def update(self, work: View, change: WorkChange) -> View:
        """Without a spec, the generation and the agent's reports stay valid. An empty change makes no request."""
        meta = work.metadata
        generation = meta.generation + (change.spec is not None)
        stamp = change.stamp.annotation_at(generation) if change.stamp else {}
        labels, annotations = (
            _merged(meta.labels, change.labels),
            _merged(meta.annotations, change.annotations),
        )
        values: Json = {"/metadata/labels": labels} if labels != meta.labels else {}
        if annotations | stamp != meta.annotations:
            values["/metadata/annotations"] = annotations | stamp
        if change.owner_references:
            values["/metadata/ownerReferences"] = change.owner_references
        if change.spec is not None:
            values["/spec"] = change.spec
        if not values:
            return work
        values |= {"/metadata/managedFields": [{}]} if change.untracked else {}
        # A JSON patch, because a merge patch would need the old spec to know what to remove.
        values = {"/metadata/uid": meta.uid, "/metadata/resourceVersion": meta.resource_version} | values
        answer = await self._client.request(
            "PATCH",
            WORKS.path(meta.name, meta.namespace),
            [{"op": "add", "path": path, "value": value} for path, value in values.items()],
            params={"fieldManager": MANAGER},
            content_type=JSON_PATCH,
        )
        written = self._observe(self._resource.decode(answer))
        if change.stamp and written.metadata.generation != generation:  # The spec was already the same.
            return await self.update(written, WorkChange(stamp=change.stamp))
        return written

    async def orphan_all(self, work: Object, annotations: Mapping[str, str | None] | None = None) -> None:
        """Has the work leave all its objects in place. That is safe whatever the work has become meanwhile."""
        patch = {
            "metadata": {"annotations": annotations or {}},
            "spec": {"deleteOption": {"propagationPolicy": "Orphan"}},
        }
        self._observe(await self._client.patch(self._resource, work.name, work.metadata.namespace, patch))

    async def delete(self, work: Object, why: str, *, unchanged: bool = True) -> None:
        if terminating := await self._client.delete(self._resource, work, unchanged=unchanged):
            self._observe(terminating)
        logs.info("work deleted", work=work.key, why=why)


def _merged(present: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in {**present, **changes}.items() if value is not None}
