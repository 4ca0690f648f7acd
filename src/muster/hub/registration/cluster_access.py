"""Grants a cluster its namespace and RBAC on the hub, and revokes the RBAC."""

from collections.abc import Sequence
from typing import Any

from muster.api import builtin
from muster.api.cluster import (
    ALLOW_DELETION,
    CLUSTER_LABEL,
    CLUSTER_REMOVED,
    ManagedCluster,
    namespace_conflict,
)
from muster.api.kept import KEPT
from muster.api.meta import Json, Object
from muster.errors import MusterError
from muster.hub.objects import ensure, ensure_absent, find_cached
from muster.install import cluster_rbac
from muster.kube.errors import Conflict
from muster.pki.users import account_of
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all, map_concurrently

_DesiredObjects = list[tuple[Informer[Any], Json]]


class NamespaceTerminating(MusterError):
    """The cluster's namespace is being deleted, so nothing can be created in it."""


class NamespaceTaken(MusterError):
    """A namespace of the cluster's name exists, and is not meant for a cluster."""


class ClusterAccess:
    def __init__(self, hub: Manager, labels: dict[str, str]) -> None:
        self._labels = labels
        self.namespaces = hub.informers.of(builtin.NAMESPACES, label=CLUSTER_LABEL)
        self.cluster_roles = hub.informers.of(builtin.CLUSTER_ROLES, label=CLUSTER_LABEL)
        self._cluster_role_bindings = hub.informers.of(builtin.CLUSTER_ROLE_BINDINGS, label=CLUSTER_LABEL)
        self.role_bindings = hub.informers.of(builtin.ROLE_BINDINGS, label=CLUSTER_LABEL)

    def informers(self) -> list[Informer[Any]]:
        return [self.namespaces, self.cluster_roles, self._cluster_role_bindings, self.role_bindings]

    def has_any(self, name: str) -> bool:
        """Whether any of the cluster's RBAC objects is in the cache."""
        return any(find_cached(informer, body) for informer, body in self._rbac(name))

    def bound_user(self, name: str) -> str:
        """The user that has the cluster's access, if it is one user."""
        bindings = (find_cached(informer, body) for informer, body in self._own_object_rbac(name))
        return next(
            (
                cluster_rbac.bound_user(live.subjects)
                for live in bindings
                if isinstance(live, builtin.Binding)
            ),
            "",
        )

    async def grant(self, cluster: ManagedCluster) -> None:
        name, subjects = cluster.name, cluster_rbac.agent_subjects(cluster)
        live = await self._ensure_namespace(name)
        if live.metadata.annotations.get(ALLOW_DELETION) == CLUSTER_REMOVED:
            await self._forget_earlier_cluster(name)
            await self.namespaces.update(live, {"metadata": {"annotations": {ALLOW_DELETION: None}}})
        await gather_all(
            self._grant_own_object(cluster),
            *(ensure(informer, body) for informer, body in self._namespaced_rbac(name, subjects)),
        )

    async def deny(self, cluster: ManagedCluster, *, bypass_cache: bool) -> None:
        """Leaves the cluster only the right to read its own ManagedCluster."""
        await gather_all(
            self._grant_own_object(cluster), self.revoke_in_namespace(cluster.name, bypass_cache=bypass_cache)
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

    async def _ensure_namespace(self, name: str) -> Object:
        body = builtin.NAMESPACES.body(name, metadata={"labels": self._labels_of(name)})
        # With the hub's bindings in it, it is the cluster's, and has only lost its label.
        if not self.namespaces.get(name) and not any(
            find_cached(*item) for item in self._namespaced_rbac(name)
        ):
            try:
                return await self.namespaces.create(body)
            except Conflict:
                await self.check_namespace(name)
        elif (cached := self.namespaces.get(name)) and (conflict := namespace_conflict(cached)):
            raise NamespaceTaken(conflict)
        live = await ensure(self.namespaces, body)
        if live.deleting:
            raise NamespaceTerminating(
                f"the namespace {name} is being deleted; it will be recreated once it is gone"
            )
        return live

    async def check_namespace(self, name: str) -> None:
        if conflict := namespace_conflict(await self.namespaces.client.find(builtin.NAMESPACES, name)):
            raise NamespaceTaken(conflict)

    async def _grant_own_object(self, cluster: ManagedCluster) -> None:
        """Grants the access to the ManagedCluster that the cluster's driver needs, and revokes the other driver's."""
        name, subjects = cluster.name, cluster_rbac.agent_subjects(cluster)
        *for_certificate, for_token = self._own_object_rbac(
            name, subjects, denied=not cluster.spec.hub_accepts_client
        )
        if account_of(cluster.agent_user):
            wanted, unwanted = [for_token] if self.namespaces.get(name) else [], for_certificate
        else:
            wanted, unwanted = for_certificate, [for_token]
        await gather_all(_delete_all(unwanted, bypass_cache=False), *(ensure(*item) for item in wanted))

    def _rbac(self, name: str) -> _DesiredObjects:
        return self._own_object_rbac(name) + self._namespaced_rbac(name)

    def _own_object_rbac(
        self, name: str, subjects: Sequence[Json] = (), *, denied: bool = False
    ) -> _DesiredObjects:
        labels = self._labels_of(name)
        return [
            (self.cluster_roles, cluster_rbac.cluster_role(name, labels, denied=denied)),
            (self._cluster_role_bindings, cluster_rbac.cluster_role_binding(name, labels, subjects)),
            (self.role_bindings, cluster_rbac.mirror_binding(name, labels, subjects)),
        ]

    def _namespaced_rbac(self, name: str, subjects: Sequence[Json] = ()) -> _DesiredObjects:
        bodies = cluster_rbac.role_bindings(name, self._labels_of(name), subjects)
        return [(self.role_bindings, body) for body in bodies]


async def _delete_all(objects: _DesiredObjects, *, bypass_cache: bool) -> None:
    await gather_all(
        *(ensure_absent(informer, body, bypass_cache=bypass_cache) for informer, body in objects)
    )
