"""Maintains the ClusterRoles that accepted clusters are bound to in their namespaces."""

from muster.api.builtin import Role
from muster.hub.objects import ensure
from muster.install import cluster_rbac
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer


class SharedRolesController(Controller):
    name = "shared-roles"
    workers = 1

    def __init__(self, cluster_roles: Informer[Role]) -> None:
        super().__init__()
        self._desired = {body["metadata"]["name"]: body for body in cluster_rbac.shared_roles()}
        self._roles = self.watch(cluster_roles, lambda role: self._desired.keys() & {role.name})
        for name in self._desired:
            self.queue.add(name)

    async def reconcile(self, key: str) -> None:
        await ensure(self._roles, self._desired[key])
