"""Checks whether another ManifestWork still needs an object before it is deleted."""

from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec

from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Model, ObjectMeta
from muster.api.work import ManifestWork
from muster.runtime.cache import Index
from muster.runtime.informer import Informer


class WorkClaim(NamedTuple):
    work_name: str
    will_own: bool


class _ManifestHeader(Model):
    api_version: str = ""
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


def containers_of(ref: ObjectRef) -> tuple[ObjectRef, ObjectRef]:
    """The Namespace and the CRD whose deletion would also delete the object, if it has them."""
    namespace = ObjectRef("", NAMESPACES.plural, "", ref.namespace)
    return namespace, ObjectRef(CRDS.group, CRDS.plural, "", f"{ref.resource}.{ref.group}")


def is_container(ref: ObjectRef) -> bool:
    return (ref.group, ref.resource) in (("", NAMESPACES.plural), (CRDS.group, CRDS.plural))


def index_works(works: Informer[ManifestWork]) -> Index[ManifestWork]:
    """Indexes works by the names, namespaces and API groups of their manifests."""
    return works.index("manifests", _index_keys)


def _index_keys(work: ManifestWork) -> Iterator[Hashable]:
    for raw in work.spec.workload.manifests:
        header = msgspec.json.decode(raw, type=_ManifestHeader)
        name, namespace = header.metadata.name, header.metadata.namespace
        # Whether the namespace counts depends on the kind's scope, which is not known here.
        yield from (("object", name, namespace), ("name", name), ("namespace", namespace))
        yield "group", header.api_version.rpartition("/")[0]


class SharedObjects:
    """Lives for one deletion, during which each work is resolved at most once."""

    def __init__(self, works: Index[ManifestWork], resolver: ManifestResolver) -> None:
        self._works, self._resolver = works, resolver
        self._resolved: dict[tuple[str, str], dict[str, list[ResolvedManifest]]] = {}

    async def work_listing(self, ref: ObjectRef) -> WorkClaim | None:
        """Finds a work that has a manifest for the object.

        An object that moves between works must survive, in whichever order their edits arrive. A manifest that
        cannot be resolved may be meant for any object of its name.
        """
        keys = (
            [("object", ref.name, ref.namespace), ("object", ref.name, "")]
            if ref.namespace
            else [("name", ref.name)]
        )
        for work in (work for key in keys for work in self._works[key] if not work.deleting):
            for manifest in (await self._manifests_by_name(work)).get(ref.name, ()):
                if manifest.resource is None or (
                    manifest.ref == ref and manifest.strategy.type != "ReadOnly"
                ):
                    return WorkClaim(work.name, manifest.owned or manifest.resource is None)
        return None

    async def work_with_objects_in(self, container: ObjectRef) -> str:
        """Names a work that keeps or orphans an object in this Namespace or of this CRD. Empty if there is none."""
        key = (
            ("group", container.name.partition(".")[2]) if container.group else ("namespace", container.name)
        )
        for work in self._works[key]:
            for manifest in chain.from_iterable((await self._manifests_by_name(work)).values()):
                stays = not work.deleting or (manifest.resource is not None and not manifest.owned)
                if (
                    stays
                    and manifest.strategy.type != "ReadOnly"
                    and container in containers_of(manifest.ref)
                ):
                    return work.name
        return ""

    async def _manifests_by_name(self, work: ManifestWork) -> dict[str, list[ResolvedManifest]]:
        version = work.name, work.metadata.resource_version
        if version not in self._resolved:
            by_name: dict[str, list[ResolvedManifest]] = {}
            for manifest in await self._resolver.resolve(work):
                by_name.setdefault(manifest.name, []).append(manifest)
            self._resolved[version] = by_name
        return self._resolved[version]
