"""Gives a cluster its namespace and RBAC on the hub, and takes the RBAC away again."""

from contextlib import suppress
from typing import Any

from muster.api import builtin
from muster.api.cluster import CLUSTER_LABEL
from muster.api.meta import Json, Object, T
from muster.api.work import WORK_FINALIZER
from muster.errors import MusterError
from muster.install import access
from muster.kube.errors import Conflict, NotFound
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all


class NamespaceTerminating(MusterError):
    pass


class Grants:
    def __init__(self, hub: Manager, labels: dict[str, str]) -> None:
        self._labels = labels
        self.namespaces = hub.informers.of(builtin.NAMESPACES, label=CLUSTER_LABEL)
        self.roles = hub.informers.of(builtin.CLUSTER_ROLES, label=CLUSTER_LABEL)
        self._role_bindings = hub.informers.of(builtin.CLUSTER_ROLE_BINDINGS, label=CLUSTER_LABEL)
        self._bindings = hub.informers.of(builtin.ROLE_BINDINGS, label=CLUSTER_LABEL)

    def informers(self) -> list[Informer[Any]]:
        return [self.namespaces, self.roles, self._role_bindings, self._bindings]

    def any_held(self, name: str) -> bool:
        return any(_cached(informer, body) for informer, body in self._wanted(name))

    async def grant(self, name: str) -> None:
        role, role_binding, *bindings = self._wanted(name)

        async def in_namespace() -> None:
            body = builtin.NAMESPACES.body(name, metadata={"labels": self._labels_of(name)})
            if (await ensure(self.namespaces, body)).deleting:
                raise NamespaceTerminating(
                    f"the namespace {name} is being deleted; it is made anew once it has gone"
                )
            await gather_all(*(ensure(*each) for each in bindings))

        await gather_all(ensure(*role), ensure(*role_binding), in_namespace())

    async def deny(self, name: str, *, thorough: bool) -> None:
        """Leaves the cluster only the right to read its own object."""
        await gather_all(
            ensure(self.roles, access.cluster_role(name, self._labels_of(name), denied=True)),
            self.revoke_in_namespace(name, thorough=thorough),
        )

    async def revoke_in_namespace(self, name: str, *, thorough: bool = False) -> None:
        await gather_all(*(_remove(*each, thorough) for each in self._wanted(name)[2:]))

    async def revoke(self, name: str) -> None:
        await gather_all(*(_remove(*each, thorough=True) for each in self._wanted(name)))

    def _labels_of(self, name: str) -> dict[str, str]:
        return self._labels | {CLUSTER_LABEL: name}

    def _wanted(self, name: str) -> list[tuple[Informer[Any], Json]]:
        labels = self._labels_of(name)
        return [
            (self.roles, access.cluster_role(name, labels)),
            (self._role_bindings, access.cluster_role_binding(name, labels)),
            *((self._bindings, body) for body in access.role_bindings(name, labels)),
        ]


class SharedRoles(Controller):
    """Maintains the two ClusterRoles that every accepted cluster is bound to."""

    name = "shared-roles"
    workers = 1

    def __init__(self, grants: Grants) -> None:
        super().__init__()
        self._wanted = {body["metadata"]["name"]: body for body in access.shared_roles()}
        self._roles = self.watch(grants.roles, lambda role: self._wanted.keys() & {role.name})
        for name in self._wanted:
            self.queue.add(name)

    async def reconcile(self, key: str) -> None:
        await ensure(self._roles, self._wanted[key])


def owner_of(obj: Object) -> list[str]:
    """The keys for `watch`: the cluster that an object was made for."""
    return [name] if (name := obj.metadata.labels.get(CLUSTER_LABEL)) else []


async def ensure(informer: Informer[T], body: Json) -> T:
    """Creates the object, or repairs its labels, rules and subjects."""
    live = _cached(informer, body)
    if live is None:
        try:
            return await informer.create(body)
        except Conflict:  # It lacks our label, or the cache is behind.
            live = await informer.client.get(informer.resource, *_location(body))
    if isinstance(live, builtin.Binding) and (live.deleting or live.role_ref != body["roleRef"]):
        await _delete(informer, live)  # A binding's role cannot be changed.
        return await informer.create(body)
    patch: Json = {
        key: body[key] for key in ("rules", "subjects") if key in body and getattr(live, key) != body[key]
    }
    if not body["metadata"]["labels"].items() <= live.metadata.labels.items():
        patch["metadata"] = {"labels": body["metadata"]["labels"]}
    return await informer.update(live, patch)


async def _remove(informer: Informer[T], body: Json, thorough: bool) -> None:
    """Without `thorough`, an object that is not in the cache is taken to be gone."""
    if thorough:
        live = await informer.client.find(informer.resource, *_location(body))
    else:
        live = _cached(informer, body)
    if live is not None:
        await _delete(informer, live)


async def _delete(informer: Informer[T], obj: T) -> None:
    with suppress(NotFound):
        if kept := await informer.delete(obj):
            await informer.remove_finalizers(kept, WORK_FINALIZER)


def _location(body: Json) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"].get("namespace", "")


def _cached(informer: Informer[T], body: Json) -> T | None:
    return informer.get(*_location(body))
