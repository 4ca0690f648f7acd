"""Checks whether another ManifestWork still needs an object before it is deleted."""

from collections.abc import Container, Hashable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec

from muster.agent.work.data import is_claim_of, is_stateful_set
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.agent.work.work_cache import is_unread
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Model, ObjectMeta
from muster.api.work import ManifestWork
from muster.runtime.cache import Index
from muster.runtime.informer import Informer

# It does not name that work, which may be another team's.
UNREAD = "another work may have it, and still lacks its content"


class WorkClaim(NamedTuple):
    work_name: str
    will_own: bool
    is_unread: bool = False  # It may have the object, or not.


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


def index_of(works: Iterable[ManifestWork]) -> Index[ManifestWork]:
    """The same index, for works that are not in a cache."""
    index = Index(_index_keys)
    for work in works:
        index.update(None, work)
    return index


def _index_keys(work: ManifestWork) -> Iterator[Hashable]:
    if is_unread(work):
        yield "unread"
    for raw in work.spec.workload.manifests:
        header = msgspec.json.decode(raw, type=_ManifestHeader)
        name, namespace = header.metadata.name, header.metadata.namespace
        # Whether the namespace counts depends on the kind's scope, which is not known here.
        yield from (("object", name, namespace), ("name", name), ("namespace", namespace))
        yield "group", header.api_version.rpartition("/")[0]


class SharedObjects:
    """Lives for one deletion, during which each work is resolved at most once."""

    def __init__(
        self,
        works: Index[ManifestWork],
        resolver: ManifestResolver,
        dropped: Container[tuple[str, ObjectRef]] = (),
    ) -> None:
        """`dropped` are manifests to leave out, by their work's name and their object."""
        self._works, self._resolver, self._dropped = works, resolver, dropped
        self._resolved: dict[tuple[str, str], dict[str, list[ResolvedManifest]]] = {}

    async def work_listing(self, ref: ObjectRef) -> WorkClaim | None:
        """Finds a work that has a manifest for the object.

        An object that moves between works must survive, in whichever order their edits arrive. A manifest that
        cannot be resolved may be meant for any object of its name.
        """
        for work in self._works["unread"]:
            if not work.deleting:
                return WorkClaim(work.name, will_own=True, is_unread=True)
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

    async def stateful_set_using(self, claim: ObjectRef) -> ResolvedManifest | None:
        """Finds a StatefulSet that a work delivers, and whose volumeClaimTemplates name the claim."""
        for work in (work for work in self._works["namespace", claim.namespace] if not work.deleting):
            for manifest in chain.from_iterable((await self._manifests_by_name(work)).values()):
                delivered = manifest.strategy.type != "ReadOnly" and manifest.namespace == claim.namespace
                if delivered and is_stateful_set(manifest.body) and is_claim_of(manifest.body, claim.name):
                    return manifest
        return None

    async def _manifests_by_name(self, work: ManifestWork) -> dict[str, list[ResolvedManifest]]:
        version = work.name, work.metadata.resource_version
        if version not in self._resolved:
            by_name: dict[str, list[ResolvedManifest]] = {}
            for manifest in await self._resolver.resolve(work):
                if (work.name, manifest.ref) not in self._dropped:
                    by_name.setdefault(manifest.name, []).append(manifest)
            self._resolved[version] = by_name
        return self._resolved[version]
