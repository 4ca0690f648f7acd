"""Grants a cluster its namespace and RBAC on the hub, and revokes the RBAC."""

from typing import Any

from muster.api import builtin
from muster.api.cluster import ALLOW_DELETION, CLUSTER_LABEL, CLUSTER_REMOVED
from muster.api.kept import KEPT
from muster.api.meta import Json, Object
from muster.errors import MusterError
from muster.hub.registration.objects import ensure, ensure_absent, find_cached
from muster.install import cluster_rbac
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all, map_concurrently

_DesiredObjects = list[tuple[Informer[Any], Json]]


class NamespaceTerminating(MusterError):
    """The cluster's namespace is being deleted, so nothing can be created in it."""


class ClusterAccess:
    def __init__(self, hub: Manager, labels: dict[str, str]) -> None:
        self._labels = labels
        self.namespaces = hub.informers.of(builtin.NAMESPACES, label=CLUSTER_LABEL)
        self.cluster_roles = hub.informers.of(builtin.CLUSTER_ROLES, label=CLUSTER_LABEL)
        self._cluster_role_bindings = hub.informers.of(builtin.CLUSTER_ROLE_BINDINGS, label=CLUSTER_LABEL)
        self._role_bindings = hub.informers.of(builtin.ROLE_BINDINGS, label=CLUSTER_LABEL)

    def informers(self) -> list[Informer[Any]]:
        return [self.namespaces, self.cluster_roles, self._cluster_role_bindings, self._role_bindings]

    def has_any(self, name: str) -> bool:
        """Whether any of the cluster's RBAC objects is in the cache."""
        return any(find_cached(informer, body) for informer, body in self._rbac(name))

    async def grant(self, name: str) -> None:
        async def grant_in_namespace() -> None:
            namespace = builtin.NAMESPACES.body(name, metadata={"labels": self._labels_of(name)})
            live = await ensure(self.namespaces, namespace)
            if live.deleting:
                raise NamespaceTerminating(
                    f"the namespace {name} is being deleted; it will be recreated once it is gone"
                )
            if live.metadata.annotations.get(ALLOW_DELETION) == CLUSTER_REMOVED:
                await self._forget_earlier_cluster(name)
                await self.namespaces.update(live, {"metadata": {"annotations": {ALLOW_DELETION: None}}})
            await gather_all(*(ensure(informer, body) for informer, body in self._namespaced_rbac(name)))

        await gather_all(
            *(ensure(informer, body) for informer, body in self._cluster_rbac(name)), grant_in_namespace()
        )

    async def deny(self, name: str, *, bypass_cache: bool) -> None:
        """Leaves the cluster only the right to read its own ManagedCluster."""
        await gather_all(
            ensure(self.cluster_roles, cluster_rbac.cluster_role(name, self._labels_of(name), denied=True)),
            self.revoke_in_namespace(name, bypass_cache=bypass_cache),
        )

    async def revoke_in_namespace(self, name: str, *, bypass_cache: bool = False) -> None:
        await _delete_all(self._namespaced_rbac(name), bypass_cache=bypass_cache)

    async def revoke(self, name: str) -> None:
        await _delete_all(self._rbac(name), bypass_cache=True)

    def is_namespace_protected(self, name: str) -> bool:
        live = self.namespaces.get(name)
        return live is not None and not live.deleting and ALLOW_DELETION not in live.metadata.annotations

    async def unprotect_namespace(self, name: str) -> None:
        """Lets admission pass the deletion of a namespace whose cluster has left."""
        if (live := self.namespaces.get(name)) and self.is_namespace_protected(name):
            await self.namespaces.update(
                live, {"metadata": {"annotations": {ALLOW_DELETION: CLUSTER_REMOVED}}}
            )

    async def _forget_earlier_cluster(self, name: str) -> None:
        """What an earlier cluster of this name has kept is not on this one."""
        client, lists = self.namespaces.client, KEPT.seen_as(Object)
        await map_concurrently(lambda kept: client.delete(lists, kept), await client.list(lists, name))

    def _labels_of(self, name: str) -> dict[str, str]:
        return self._labels | {CLUSTER_LABEL: name}

    def _rbac(self, name: str) -> _DesiredObjects:
        return self._cluster_rbac(name) + self._namespaced_rbac(name)

    def _cluster_rbac(self, name: str) -> _DesiredObjects:
        labels = self._labels_of(name)
        return [
            (self.cluster_roles, cluster_rbac.cluster_role(name, labels)),
            (self._cluster_role_bindings, cluster_rbac.cluster_role_binding(name, labels)),
        ]

    def _namespaced_rbac(self, name: str) -> _DesiredObjects:
        return [
            (self._role_bindings, body) for body in cluster_rbac.role_bindings(name, self._labels_of(name))
        ]


async def _delete_all(objects: _DesiredObjects, *, bypass_cache: bool) -> None:
    await gather_all(
        *(ensure_absent(informer, body, bypass_cache=bypass_cache) for informer, body in objects)
    )
