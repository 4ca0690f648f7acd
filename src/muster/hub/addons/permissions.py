"""What an add-on's agent on one cluster may do on the hub, and the account behind its token.

A binding names that cluster's identity alone, never the group that the add-on has on every cluster.
"""

from typing import Any

from muster.api.addon import ADDON_LABEL, ADDONS, GROUP, TOKEN_READY, ManagedClusterAddOn
from muster.api.addon_config import HubPermission, TemplateSpec
from muster.api.builtin import RBAC, ROLE_BINDINGS, ROLES, SERVICE_ACCOUNTS, Binding
from muster.api.cluster import CLUSTERS, IDENTITY_PREFIX, ManagedCluster
from muster.api.conditions import condition
from muster.api.meta import Condition, Json, Object, object_key
from muster.errors import MusterError
from muster.hub.addons.marks import owned_by, owner_of
from muster.kube.errors import Conflict
from muster.pki.addons import account_name, own_group, template_subject, token_subject
from muster.pki.requests import SIGNER
from muster.runtime.cache import Cache
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

TEMPLATE_LABEL = "open-cluster-management.io/addon-template-name"
FOR_CLUSTER = "fleet.muster.dev/addon-cluster"
TOKEN_LABEL = f"{GROUP}/token-infrastructure"
NAME_LABEL = f"{GROUP}/name"

Held = list[tuple[Informer[Any], Object]]


def uses_token(addon: ManagedClusterAddOn) -> bool:
    status = addon.status
    return status.kube_client_driver == "token" and any(x.signer_name == SIGNER for x in status.registrations)


def subjects(addon: ManagedClusterAddOn, cluster: ManagedCluster | None) -> list[Json]:
    """Nobody, while the cluster is denied. The status chooses only between two identities that are its own."""
    name = addon.metadata.namespace
    if cluster is None or not cluster.spec.hub_accepts_client:
        return []
    if addon.status.kube_client_driver == "token":
        return [_subject("User", token_subject(name, addon.name).user)]
    return [
        _subject("User", template_subject(name, addon.name).user),
        _subject("Group", own_group(name, addon.name)),
    ]


def bindings(
    addon: ManagedClusterAddOn, template: TemplateSpec, clusters: Cache[ManagedCluster]
) -> dict[str, Json]:
    """By key, without their subjects."""
    clients = [x.kube_client for x in template.registration or [] if x.type == "KubeClient" and x.kube_client]
    bodies = [_binding(addon, each, clusters) for client in clients for each in client.hub_permissions]
    return {object_key(each["metadata"]["name"], each["metadata"]["namespace"]): each for each in bodies}


def _binding(addon: ManagedClusterAddOn, permission: HubPermission, clusters: Cache[ManagedCluster]) -> Json:
    cluster = addon.metadata.namespace
    metadata: Json = {"labels": {ADDON_LABEL: addon.name, TEMPLATE_LABEL: "", FOR_CLUSTER: cluster}}
    if permission.type == "CurrentCluster" and permission.current_cluster:
        namespace, kind, role = cluster, "ClusterRole", permission.current_cluster.cluster_role_name
    elif permission.type == "SingleNamespace" and (single := permission.single_namespace):
        namespace, kind, role = single.namespace, single.role_ref.kind, single.role_ref.name
        if namespace != cluster and clusters.get(namespace):
            raise MusterError(f"hubPermissions names {namespace}, which is another cluster's namespace")
    else:
        raise MusterError(f"a hub permission of type {permission.type} lacks the field of that name")
    if not namespace or not role:
        raise MusterError(f"a hub permission of type {permission.type} has an empty name")
    if namespace == cluster:
        metadata["ownerReferences"] = [owned_by(addon)]
    name = f"open-cluster-management:{addon.name}:{cluster}:{kind.lower()}:{role}:agent"
    return ROLE_BINDINGS.body(
        name, namespace, metadata, roleRef={"apiGroup": RBAC, "kind": kind, "name": role}
    )


def _subject(kind: str, name: str) -> Json:
    return {"apiGroup": RBAC, "kind": kind, "name": name}


def _grantee(binding: Binding) -> list[str]:
    """OCM's bindings name no cluster, but those in a cluster's namespace are owned by its add-on."""
    meta = binding.metadata
    cluster = meta.labels.get(FOR_CLUSTER) or (meta.namespace if owner_of(binding, ADDONS.kind) else "")
    return [object_key(meta.labels[ADDON_LABEL], cluster)] if cluster and ADDON_LABEL in meta.labels else []


def _token_user(obj: Object) -> list[str]:
    name = obj.metadata.labels.get(NAME_LABEL)
    return [object_key(name, obj.metadata.namespace)] if name else []


class Permissions:
    def __init__(self, hub: Manager, controller: Controller) -> None:
        self._clusters = hub.informers.of(CLUSTERS)
        self._bindings = controller.watch(hub.informers.of(ROLE_BINDINGS, label=TEMPLATE_LABEL), _grantee)
        self._granted = self._bindings.index("add-on", _grantee)
        resources: list[Any] = [SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS]
        self._token_parts: list[Informer[Any]] = [
            controller.watch(hub.informers.of(each, label=TOKEN_LABEL), _token_user) for each in resources
        ]

    def held(self, key: str) -> Held:
        return [*((self._bindings, each) for each in self._granted[key]), *self._token_objects(key)]

    async def grant(self, addon: ManagedClusterAddOn, template: TemplateSpec) -> None:
        """Makes the bindings those that the template lists."""
        wanted = bindings(addon, template, self._clusters)
        for binding in self._granted[addon.key]:
            if binding.key not in wanted or binding.role_ref != wanted[binding.key]["roleRef"]:
                await self._bindings.delete(binding, unchanged=True)
        who = subjects(addon, self._clusters.get(addon.metadata.namespace))
        for key, body in wanted.items():
            if self._bindings.get(key) is None:
                self._bindings.observe(
                    await self._bindings.client.apply(ROLE_BINDINGS, body | {"subjects": who})
                )

    async def follow_identity(self, addon: ManagedClusterAddOn) -> None:
        """This needs no template, so a denial takes effect even while a rollout holds the add-on back."""
        who = subjects(addon, self._clusters.get(addon.metadata.namespace))
        for binding in self._granted[addon.key]:
            if binding.subjects != who:
                await self._bindings.update(binding, {"subjects": who})

    async def token_account(self, addon: ManagedClusterAddOn) -> Condition | None:
        """The account whose token the cluster's agent may ask for. None if the add-on uses no token."""
        name, cluster = addon.name, self._clusters.get(addon.metadata.namespace)
        if not uses_token(addon) or (cluster and not cluster.spec.hub_accepts_client):
            for informer, obj in self._token_objects(addon.key):
                await informer.delete(obj)
            return None
        account, role, namespace = account_name(name), f"{name}-token-role", addon.metadata.namespace
        metadata = {"labels": {NAME_LABEL: name, TOKEN_LABEL: "true"}, "ownerReferences": [owned_by(addon)]}
        rule = {
            "apiGroups": [""],
            "resources": ["serviceaccounts/token"],
            "verbs": ["create"],
            "resourceNames": [account],
        }
        agents = [
            _subject("Group", each + namespace) for each in (IDENTITY_PREFIX, "open-cluster-management:")
        ]
        role_ref = {"apiGroup": RBAC, "kind": "Role", "name": role}
        bodies = [
            SERVICE_ACCOUNTS.body(account, namespace, metadata),
            ROLES.body(role, namespace, metadata, rules=[rule]),
            ROLE_BINDINGS.body(role, namespace, metadata, roleRef=role_ref, subjects=agents),
        ]
        made = [await _ensure(*each) for each in zip(self._token_parts, bodies, strict=True)]
        # Agents read the UID out of this very sentence.
        message = f"ServiceAccount {namespace}/{account} (UID: {made[0].metadata.uid}) is ready"
        return condition(TOKEN_READY, True, TOKEN_READY, message)

    def _token_objects(self, key: str) -> Held:
        return [(each, obj) for each in self._token_parts for obj in each.index("add-on", _token_user)[key]]


async def _ensure(informer: Informer[Object], body: Json) -> Object:
    name, namespace = body["metadata"]["name"], body["metadata"]["namespace"]
    try:
        return informer.get(name, namespace) or await informer.create(body)
    except Conflict:
        found = await informer.client.get(informer.resource, name, namespace)
    if TOKEN_LABEL not in found.metadata.labels:  # Its token could carry any rights.
        raise MusterError(f"a {body['kind']} named {name} is there already, and is not this add-on's")
    return informer.observe(found)
