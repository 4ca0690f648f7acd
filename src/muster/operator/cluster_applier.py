"""Applies and prunes the objects of one ClusterManager or Klusterlet on one cluster.

The operator's own cluster is read from caches, so a reconcile that finds no drift makes no request.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from muster.api import builtin
from muster.api.meta import Document, Json, Object, Resource, object_key
from muster.api.operator import RelatedResource
from muster.errors import MusterError
from muster.install import namespaces
from muster.install.objects import BY_KIND, CONFIG_MAPS, DEPLOYMENTS, PODS, SERVICES, reference, with_labels
from muster.install.pods import ROLE_LABEL
from muster.kube.client import MANAGER, Client
from muster.kube.errors import Invalid
from muster.manifests.compare import digest
from muster.manifests.immutable import update_recreates
from muster.manifests.update_strategy import update_body
from muster.runtime import logs
from muster.runtime.informer import Informer, Informers

# Holds the object's own kind and key. OCM's operator uses the same labels, and users copy manifests along with
# their metadata, so only a matching value shows that Muster created an object and may delete it.
CREATED_AS = "fleet.muster.dev/made-as"
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"

# In deletion order.
_OWNED: list[Resource[Any]] = [
    DEPLOYMENTS,
    SERVICES,
    builtin.SECRETS,
    CONFIG_MAPS,
    builtin.CLUSTER_ROLE_BINDINGS,
    builtin.ROLE_BINDINGS,
    builtin.CLUSTER_ROLES,
    builtin.ROLES,
    builtin.SERVICE_ACCOUNTS,
    builtin.NAMESPACES,
]
OWNED_RESOURCES = [BY_KIND[resource.kind] for resource in _OWNED]
NAMESPACES = BY_KIND[builtin.NAMESPACES.kind]


def _object_id(kind: str, name: str, namespace: str) -> str:
    return f"{kind} {object_key(name, namespace)}"


def is_created_by_muster(kind: str, obj: Object) -> bool:
    return obj.metadata.annotations.get(CREATED_AS) == _object_id(kind, obj.name, obj.metadata.namespace)


def copy_of(source: Document, resource: Resource[Document], namespace: str) -> Json:
    """The manifest of a Secret or ConfigMap with the same name and content in another namespace."""
    content = {key: value for key, value in source.json().items() if key in ("type", "data", "binaryData")}
    return resource.body(source.name, namespace, **content)


@dataclass
class Inventory:
    """The objects that one reconcile wants for its owner.

    The appliers of both clusters of a hosted mode share it. Those may be the same cluster, and then neither
    prunes what the other applied.
    """

    owner_label: str
    owner: str
    extra_labels: dict[str, str] = field(default_factory=dict)
    # By server and object ID. It is kept between reconciles, only to skip writes that would change nothing.
    applied_digests: dict[tuple[str, str], str] = field(default_factory=dict)
    wanted: dict[str, RelatedResource] = field(default_factory=dict)  # By object ID.

    @property
    def labels(self) -> dict[str, str]:
        return self.extra_labels | {self.owner_label: self.owner}

    def add(self, resource: Resource[Any], name: str, namespace: str = "") -> None:
        self.wanted[_object_id(resource.kind, name, namespace)] = RelatedResource(
            resource.group, resource.version, resource.plural, name, namespace
        )


class ClusterApplier:
    def __init__(self, client: Client, inventory: Inventory, informers: Informers | None = None) -> None:
        self.client, self.inventory, self._informers = client, inventory, informers

    async def ensure(self, manifest: Json) -> Document:
        """Creates or replaces an object. Server-side apply would not remove a field that someone has added."""
        resource, name, namespace = reference(manifest)
        key = _object_id(resource.kind, name, namespace)
        self.inventory.add(resource, name, namespace)
        manifest = with_labels(manifest, self.inventory.labels)
        manifest["metadata"]["annotations"] = manifest["metadata"].get("annotations", {}) | {CREATED_AS: key}
        live = await self.find(resource, name, namespace)
        if live and live.deleting:
            raise MusterError(f"the {key} is being deleted; it will be created again afterwards")
        if live and resource is NAMESPACES and self._has_other_owner(live):
            return live  # Hosted agents can share a namespace for their service accounts.
        if live is None or self.inventory.applied_digests.get((self.client.server, key)) != _apply_digest(
            manifest, live
        ):
            written = await self._write(resource, manifest, live)
            if live is None or live.metadata.resource_version != written.metadata.resource_version:
                logs.info("object was written", object=key)
            live = cache.observe(written) if (cache := self._cache(resource)) is not None else written
            self.inventory.applied_digests[self.client.server, key] = _apply_digest(manifest, live)
        return live

    async def ensure_all(self, manifests: Sequence[Json]) -> None:
        for manifest in manifests:
            await self.ensure(manifest)

    async def find(self, resource: Resource[Document], name: str, namespace: str = "") -> Document | None:
        cache = self._cache(resource)
        cached = cache.get(name, namespace) if cache is not None else None
        return cached or await self.client.find(resource, name, namespace)

    async def list_labelled(self, resource: Resource[Document], *, fresh: bool = False) -> list[Document]:
        """The objects with the owner's label, including those of OCM's operator. `fresh` bypasses the cache."""
        label, owner, cache = self.inventory.owner_label, self.inventory.owner, self._cache(resource)
        if cache is None or fresh:
            return list(await self.client.list(resource, labels=f"{label}={owner}"))
        return [obj for obj in cache if obj.metadata.labels.get(label) == owner]

    async def list_metadata(self, resource: Resource[Any], name: str = "") -> Sequence[Object]:
        """The metadata of all objects of a kind, or all with this name. The controller must watch the same set."""
        resource = resource.seen_as(Object)
        if self._informers and (cache := self._informers.of(resource, name=name)).synced.is_set():
            return list(cache)
        return await self.client.list(resource, fields=f"metadata.name={name}" if name else "")

    async def prune(self, *resources: Resource[Document], fresh: bool = False) -> None:
        """Deletes the owner's objects that are not in the inventory. By default that is every kind but namespaces."""
        for resource in resources or [kind for kind in OWNED_RESOURCES if kind is not NAMESPACES]:
            for obj in await self.list_unwanted(resource, fresh=fresh):
                await self.client.delete(resource, obj)
                logs.info("object was deleted", object=obj.metadata.annotations[CREATED_AS])

    async def list_unwanted(self, resource: Resource[Document], *, fresh: bool = False) -> list[Document]:
        """The objects that Muster created for the owner and that are not in the inventory."""
        return [
            obj
            for obj in await self.list_labelled(resource, fresh=fresh)
            if is_created_by_muster(resource.kind, obj)
            and not obj.deleting
            and obj.metadata.annotations[CREATED_AS] not in self.inventory.wanted
        ]

    async def delete_or_orphan_namespace(
        self,
        namespace: Object,
        is_disposable: namespaces.ObjectFilter,
        *,
        blocker: str = "",
        extra_labels: Sequence[str] = (),
    ) -> None:
        """Deletes a namespace if it is empty. Otherwise it removes the owner's label and `extra_labels`.

        `blocker` names an object that is already known to be in it.
        """
        blocker = blocker or await namespaces.delete_if_empty(
            self.client, namespace.name, is_disposable=is_disposable
        )
        if blocker:
            logs.info("namespace is kept", namespace=namespace.name, holds=blocker)
            metadata = {
                "labels": dict.fromkeys([self.inventory.owner_label, *extra_labels]),
                "annotations": {CREATED_AS: None},
            }
            await self.client.patch(NAMESPACES, namespace.name, "", {"metadata": metadata})

    async def delete_deployments(self, role: str) -> str:
        """Deletes the owner's Deployments. Returns a pod that has not terminated yet, if there is one."""
        await self.prune(DEPLOYMENTS, fresh=True)
        selector = f"{self.inventory.owner_label}={self.inventory.owner},{ROLE_LABEL}={role}"
        return next((pod.key for pod in await self.client.list(PODS.seen_as(Object), labels=selector)), "")

    async def delete(self, resource: Resource[Any], name: str, namespace: str = "") -> None:
        if live := await self.client.find(resource.seen_as(Object), name, namespace):
            await self.client.delete(resource.seen_as(Object), live)

    def _has_other_owner(self, namespace: Object) -> bool:
        owner = namespace.metadata.labels.get(self.inventory.owner_label, self.inventory.owner)
        return owner != self.inventory.owner and is_created_by_muster(NAMESPACES.kind, namespace)

    def _cache(self, resource: Resource[Document]) -> Informer[Document] | None:
        return self._informers.of(resource, label=self.inventory.owner_label) if self._informers else None

    async def _write(self, resource: Resource[Document], manifest: Json, live: Document | None) -> Document:
        if live is None:
            return await self.client.create(resource, manifest)
        present = {"apiVersion": resource.api_version, "kind": resource.kind} | live.json()
        if present.get("roleRef") == manifest.get("roleRef"):  # A binding's roleRef is immutable.
            try:
                return await self.client.replace(resource, _update_body(manifest, present))
            except Invalid as error:
                if not update_recreates(manifest, error):
                    raise
        await self.client.delete(resource, live, unchanged=True)
        return await self.client.create(resource, manifest)


def _apply_digest(manifest: Json, live: Document) -> str:
    """Changes when the object must be applied again. The generation, if any, ignores status updates."""
    meta = live.metadata
    return digest(manifest, meta.uid, meta.generation or meta.resource_version, meta.labels)


def _update_body(manifest: Json, live: Json) -> Json:
    """The update's body. It keeps the annotation from `kubectl rollout restart`, which is not drift."""
    body = update_body(manifest, live, MANAGER)
    if manifest["kind"] == DEPLOYMENTS.kind:
        live_annotations = live["spec"]["template"]["metadata"].get("annotations", {})
        if _RESTARTED_AT in live_annotations:
            annotations = body["spec"]["template"]["metadata"].setdefault("annotations", {})
            annotations[_RESTARTED_AT] = live_annotations[_RESTARTED_AT]
    return body
