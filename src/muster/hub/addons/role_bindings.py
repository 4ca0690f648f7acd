"""Maintains the RoleBindings that give an add-on's agent its permissions on the hub.

A binding names only one cluster's identity, never the group that the add-on has on every cluster.
"""

from typing import Any

from muster.api.addon import ADDON_LABEL, ADDONS, ManagedClusterAddOn
from muster.api.addon_config import HubPermission, TemplateSpec
from muster.api.builtin import RBAC, ROLE_BINDINGS, Binding
from muster.api.cluster import CLUSTERS
from muster.api.meta import Json, Object, object_key
from muster.errors import MusterError
from muster.hub.addons.owners import owner_of, owner_reference
from muster.pki.addons import cluster_group, template_subject, token_subject
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

TEMPLATE_LABEL = "open-cluster-management.io/addon-template-name"
ADDON_CLUSTER_LABEL = "fleet.muster.dev/addon-cluster"


def rbac_subject(kind: str, name: str) -> Json:
    return {"apiGroup": RBAC, "kind": kind, "name": name}


class AddOnRoleBindings:
    def __init__(self, hub: Manager, controller: Controller) -> None:
        self._clusters = hub.informers.of(CLUSTERS)
        self._bindings = controller.watch(hub.informers.of(ROLE_BINDINGS, label=TEMPLATE_LABEL), _addon_keys)
        self._by_addon = self._bindings.index("add-on", _addon_keys)

    def objects_of(self, addon_key: str) -> list[tuple[Informer[Any], Object]]:
        return [(self._bindings, binding) for binding in self._by_addon[addon_key]]

    async def sync(self, addon: ManagedClusterAddOn, template: TemplateSpec) -> None:
        """Creates and deletes bindings to match the template."""
        wanted = self._desired_bindings(addon, template)
        for binding in self._by_addon[addon.key]:
            if binding.key not in wanted or binding.role_ref != wanted[binding.key]["roleRef"]:
                await self._bindings.delete(binding, unchanged=True)
        subjects = self._subjects(addon)
        for key, body in wanted.items():
            if self._bindings.get(key) is None:
                self._bindings.observe(
                    await self._bindings.client.apply(ROLE_BINDINGS, body | {"subjects": subjects})
                )

    async def sync_subjects(self, addon: ManagedClusterAddOn) -> None:
        """This needs no template, so denying a cluster takes effect even while its add-on waits for a rollout."""
        subjects = self._subjects(addon)
        for binding in self._by_addon[addon.key]:
            if binding.subjects != subjects:
                await self._bindings.update(binding, {"subjects": subjects})

    def _subjects(self, addon: ManagedClusterAddOn) -> list[Json]:
        """Empty while the cluster is denied. The cluster can write the status, but both identities are its own."""
        cluster = self._clusters.get(addon.metadata.namespace)
        if cluster is None or not cluster.spec.hub_accepts_client:
            return []
        if addon.status.kube_client_driver == "token":
            return [rbac_subject("User", token_subject(cluster.name, addon.name).user)]
        return [
            rbac_subject("User", template_subject(cluster.name, addon.name).user),
            rbac_subject("Group", cluster_group(cluster.name, addon.name)),
        ]

    def _desired_bindings(self, addon: ManagedClusterAddOn, template: TemplateSpec) -> dict[str, Json]:
        """By key, without their subjects."""
        bodies = [
            self._binding(addon, permission)
            for registration in template.registration or []
            if registration.type == "KubeClient" and registration.kube_client
            for permission in registration.kube_client.hub_permissions
        ]
        return {object_key(body["metadata"]["name"], body["metadata"]["namespace"]): body for body in bodies}

    def _binding(self, addon: ManagedClusterAddOn, permission: HubPermission) -> Json:
        cluster = addon.metadata.namespace
        metadata: Json = {
            "labels": {ADDON_LABEL: addon.name, TEMPLATE_LABEL: "", ADDON_CLUSTER_LABEL: cluster}
        }
        if permission.type == "CurrentCluster" and permission.current_cluster:
            namespace, kind, role = cluster, "ClusterRole", permission.current_cluster.cluster_role_name
        elif permission.type == "SingleNamespace" and (single := permission.single_namespace):
            namespace, kind, role = single.namespace, single.role_ref.kind, single.role_ref.name
            if namespace != cluster and self._clusters.get(namespace):
                raise MusterError(f"hubPermissions names {namespace}, which is another cluster's namespace")
        else:
            raise MusterError(f"a hub permission of type {permission.type} lacks the field of that name")
        if not namespace or not role:
            raise MusterError(f"a hub permission of type {permission.type} has an empty name")
        if namespace == cluster:
            metadata["ownerReferences"] = [owner_reference(addon)]
        name = f"open-cluster-management:{addon.name}:{cluster}:{kind.lower()}:{role}:agent"
        return ROLE_BINDINGS.body(
            name, namespace, metadata, roleRef={"apiGroup": RBAC, "kind": kind, "name": role}
        )


def _addon_keys(binding: Binding) -> list[str]:
    """OCM's bindings have no cluster label, but those in a cluster's namespace are owned by its add-on."""
    meta = binding.metadata
    cluster = meta.labels.get(ADDON_CLUSTER_LABEL) or (
        meta.namespace if owner_of(binding, ADDONS.kind) else ""
    )
    return [object_key(meta.labels[ADDON_LABEL], cluster)] if cluster and ADDON_LABEL in meta.labels else []
