"""What the cluster's works, all of them, have at stake in an object that one of them lets go of."""

from collections.abc import Hashable, Iterator

import msgspec

from muster.agent.work.plan import Item, Planner, Ref
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Model, ObjectMeta
from muster.api.work import ManifestWork
from muster.runtime.cache import Index
from muster.runtime.informer import Informer


class _Head(Model):
    api_version: str = ""
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


def containers_of(ref: Ref) -> tuple[Ref, Ref]:
    """The Namespace and the CRD whose deletion would take the object with it, if it has them."""
    return Ref("", NAMESPACES.plural, "", ref.namespace), Ref(
        CRDS.group, CRDS.plural, "", f"{ref.resource}.{ref.group}"
    )


def is_container(ref: Ref) -> bool:
    return (ref.group, ref.resource) in (("", NAMESPACES.plural), (CRDS.group, CRDS.plural))


def _mentions(work: ManifestWork) -> Iterator[Hashable]:
    for raw in work.spec.workload.manifests:
        head = msgspec.json.decode(raw, type=_Head)
        name, namespace = head.metadata.name, head.metadata.namespace
        # Whether the namespace counts depends on the kind, which is not known here.
        yield from (("object", name, namespace), ("name", name), ("namespace", namespace))
        yield "group", head.api_version.rpartition("/")[0]


def index_works(works: Informer[ManifestWork]) -> Index[ManifestWork]:
    return works.index("mentions", _mentions)


class Stakes:
    """For one pass, in which each work is read at most once."""

    def __init__(self, works: Index[ManifestWork], planner: Planner) -> None:
        self._works, self._planner = works, planner
        self._read: dict[tuple[str, str], dict[str, list[Item]]] = {}

    async def claimant(self, ref: Ref) -> tuple[str, bool] | None:
        """A work that lists the object, and whether it will own it.

        An object that moves between works must survive, in whichever order their edits are seen. A manifest that
        cannot be understood may mean any object of its name.
        """
        keys = (
            [("object", ref.name, ref.namespace), ("object", ref.name, "")]
            if ref.namespace
            else [("name", ref.name)]
        )
        for work in (work for key in keys for work in self._works[key] if not work.deleting):
            for item in (await self._by_name(work)).get(ref.name, ()):
                if item.resource is None or (item.ref == ref and item.strategy.type != "ReadOnly"):
                    return work.name, item.owned or item.resource is None
        return None

    async def occupant(self, container: Ref) -> str:
        """A work that wants, or is leaving behind, something in this Namespace or of this CRD."""
        key = (
            ("group", container.name.partition(".")[2]) if container.group else ("namespace", container.name)
        )
        for work in self._works[key]:
            for item in (item for named in (await self._by_name(work)).values() for item in named):
                stays = not work.deleting or (item.resource is not None and not item.owned)
                if stays and item.strategy.type != "ReadOnly" and container in containers_of(item.ref):
                    return work.name
        return ""

    async def _by_name(self, work: ManifestWork) -> dict[str, list[Item]]:
        version = work.name, work.metadata.resource_version
        if version not in self._read:
            by_name: dict[str, list[Item]] = {}
            for item in await self._planner.plan(work):
                by_name.setdefault(item.name, []).append(item)
            self._read[version] = by_name
        return self._read[version]
