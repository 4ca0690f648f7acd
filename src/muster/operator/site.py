"""One cluster, as one pass over one object works on it: making objects so, and removing what is no longer wanted.

The operator's own cluster is read from caches, so a pass that finds all in order makes no request.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from muster.api import builtin
from muster.api.meta import Document, Json, Object, Resource, object_key
from muster.api.operator import RelatedResource
from muster.errors import MusterError
from muster.install import namespaces
from muster.install.objects import BY_KIND, CONFIG_MAPS, DEPLOYMENTS, PODS, SERVICES, labelled, location
from muster.install.pods import ROLE_LABEL
from muster.kube.client import MANAGER, Client
from muster.kube.errors import Invalid
from muster.manifests.compare import digest
from muster.manifests.replace import must_recreate, replacement
from muster.runtime import logs
from muster.runtime.informer import Informer, Informers

# Holds the object's own kind and key. OCM's operator uses our labels too, and people copy manifests with theirs,
# so only this shows that an object is Muster's to delete.
MADE_AS = "fleet.muster.dev/made-as"
_RESTARTED = "kubectl.kubernetes.io/restartedAt"

# In the order to remove them in.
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
OWNED = [BY_KIND[each.kind] for each in _OWNED]
NAMESPACES = BY_KIND[builtin.NAMESPACES.kind]


def identity(kind: str, name: str, namespace: str) -> str:
    return f"{kind} {object_key(name, namespace)}"


def is_ours(kind: str, obj: Object) -> bool:
    return obj.metadata.annotations.get(MADE_AS) == identity(kind, obj.name, obj.metadata.namespace)


def related(resource: Resource[Any], name: str, namespace: str = "") -> RelatedResource:
    return RelatedResource(resource.group, resource.version, resource.plural, name, namespace)


@dataclass
class Ledger:
    """What the sites of one pass share. They may be the same cluster, so neither removes what the other wants."""

    label: str
    owner: str
    labels: dict[str, str]
    memory: dict[Any, Any]  # Lasts from pass to pass, and only ever saves work.
    wanted: dict[str, RelatedResource] = field(default_factory=dict)

    @property
    def all_labels(self) -> dict[str, str]:
        return self.labels | {self.label: self.owner}

    def note(self, resource: Resource[Any], name: str, namespace: str = "") -> None:
        self.wanted[identity(resource.kind, name, namespace)] = related(resource, name, namespace)


class Site:
    def __init__(self, client: Client, ledger: Ledger, informers: Informers | None = None) -> None:
        self.client, self.ledger, self._informers = client, ledger, informers

    async def ensure(self, manifest: Json) -> Document:
        """Any edit is undone, which server-side apply would not do for a field that someone has added."""
        resource, name, namespace = location(manifest)
        key = identity(resource.kind, name, namespace)
        self.ledger.note(resource, name, namespace)
        manifest = labelled(manifest, self.ledger.all_labels)
        manifest["metadata"]["annotations"] = manifest["metadata"].get("annotations", {}) | {MADE_AS: key}
        live = await self.find(resource, name, namespace)
        if live and live.deleting:
            raise MusterError(f"the {key} is being deleted; it is made anew once it has gone")
        if live and resource is NAMESPACES and self._is_anothers(live):
            return live  # Agents that are hosted elsewhere can share it, each for its account.
        if live is None or self.ledger.memory.get((self.client.server, key)) != _state(manifest, live):
            written = await self._write(resource, manifest, live)
            if live is None or live.metadata.resource_version != written.metadata.resource_version:
                logs.info("object was written", object=key)
            live = cache.observe(written) if (cache := self._cache(resource)) is not None else written
            self.ledger.memory[self.client.server, key] = _state(manifest, live)
        return live

    async def ensure_all(self, manifests: Sequence[Json]) -> None:
        for manifest in manifests:
            await self.ensure(manifest)

    async def find(self, resource: Resource[Document], name: str, namespace: str = "") -> Document | None:
        cache = self._cache(resource)
        cached = cache.get(name, namespace) if cache is not None else None
        return cached or await self.client.find(resource, name, namespace)

    async def labelled(self, resource: Resource[Document], *, fresh: bool = False) -> list[Document]:
        """All that bear the owner's label, whichever operator made them."""
        label, owner, cache = self.ledger.label, self.ledger.owner, self._cache(resource)
        if cache is None or fresh:
            return list(await self.client.list(resource, labels=f"{label}={owner}"))
        return [each for each in cache if each.metadata.labels.get(label) == owner]

    async def heads(self, resource: Resource[Any], name: str = "") -> Sequence[Object]:
        """The metadata of all objects of a kind, or all of that name. The controller must watch the same."""
        resource = resource.seen_as(Object)
        if self._informers and (cache := self._informers.of(resource, name=name)).synced.is_set():
            return list(cache)
        return await self.client.list(resource, fields=f"metadata.name={name}" if name else "")

    async def prune(self, *resources: Resource[Document], fresh: bool = False) -> None:
        """Deletes what was made for the owner and is not wanted now, except namespaces."""
        for resource in resources or [each for each in OWNED if each is not NAMESPACES]:
            for obj in await self.unwanted(resource, fresh=fresh):
                await self.client.delete(resource, obj)
                logs.info("object was deleted", object=obj.metadata.annotations[MADE_AS])

    async def unwanted(self, resource: Resource[Document], *, fresh: bool = False) -> list[Document]:
        made = [x for x in await self.labelled(resource, fresh=fresh) if is_ours(resource.kind, x)]
        return [
            x for x in made if not x.deleting and x.metadata.annotations[MADE_AS] not in self.ledger.wanted
        ]

    async def vacate(
        self, namespace: Object, ours: Callable[[str, Object], bool], tenant: str = "", *labels: str
    ) -> None:
        """Deletes the namespace if it is empty. Otherwise it loses our labels, and these."""
        if tenant := tenant or await namespaces.remove_if_empty(self.client, namespace.name, ours=ours):
            logs.info("namespace is kept", namespace=namespace.name, holds=tenant)
            marks = {"labels": dict.fromkeys([self.ledger.label, *labels]), "annotations": {MADE_AS: None}}
            await self.client.patch(NAMESPACES, namespace.name, "", {"metadata": marks})

    async def stop(self, role: str) -> str:
        """Deletes the Deployments. Returns a pod that has yet to end, if there is one."""
        await self.prune(DEPLOYMENTS, fresh=True)
        selector = f"{self.ledger.label}={self.ledger.owner},{ROLE_LABEL}={role}"
        return next((pod.key for pod in await self.client.list(PODS.seen_as(Object), labels=selector)), "")

    async def remove(self, resource: Resource[Any], name: str, namespace: str = "") -> None:
        if live := await self.client.find(resource.seen_as(Object), name, namespace):
            await self.client.delete(resource.seen_as(Object), live)

    def _is_anothers(self, namespace: Object) -> bool:
        owner = namespace.metadata.labels.get(self.ledger.label, self.ledger.owner)
        return owner != self.ledger.owner and is_ours(NAMESPACES.kind, namespace)

    def _cache(self, resource: Resource[Document]) -> Informer[Document] | None:
        return self._informers.of(resource, label=self.ledger.label) if self._informers else None

    async def _write(self, resource: Resource[Document], manifest: Json, live: Document | None) -> Document:
        if live is None:
            return await self.client.create(resource, manifest)
        present = {"apiVersion": resource.api_version, "kind": resource.kind} | live.json()
        if present.get("roleRef") == manifest.get("roleRef"):  # A binding's role cannot be changed.
            try:
                return await self.client.replace(resource, _keeping_restart(manifest, present))
            except Invalid as error:
                if not must_recreate(manifest, str(error)):
                    raise
        await self.client.delete(resource, live, unchanged=True)
        return await self.client.create(resource, manifest)


def _state(manifest: Json, live: Document) -> str:
    """A Deployment's version changes with its status, and its generation only with what matters here."""
    meta = live.metadata
    return digest(manifest, meta.uid, meta.generation or meta.resource_version, meta.labels)


def _keeping_restart(manifest: Json, live: Json) -> Json:
    """`kubectl rollout restart` is an order, not drift."""
    body = replacement(manifest, live, MANAGER)
    if manifest["kind"] == DEPLOYMENTS.kind:
        before = live["spec"]["template"]["metadata"].get("annotations", {})
        if _RESTARTED in before:
            body["spec"]["template"]["metadata"].setdefault("annotations", {})[_RESTARTED] = before[
                _RESTARTED
            ]
    return body
