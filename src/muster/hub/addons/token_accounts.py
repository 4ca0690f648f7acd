"""Maintains the ServiceAccount of an add-on that authenticates by token, and its cluster's right to request one."""

from typing import Any

from muster.api.addon import GROUP, TOKEN_READY, ManagedClusterAddOn
from muster.api.builtin import RBAC, ROLE_BINDINGS, ROLES, SERVICE_ACCOUNTS
from muster.api.cluster import CLUSTERS, IDENTITY_PREFIX
from muster.api.conditions import condition
from muster.api.meta import Condition, Json, Object, object_key
from muster.api.reasons import addon as reasons
from muster.errors import MusterError
from muster.hub.addons.owners import owner_reference
from muster.hub.addons.role_bindings import rbac_subject
from muster.kube.errors import Conflict
from muster.pki.addons import account_name
from muster.pki.requests import SIGNER
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

TOKEN_LABEL = f"{GROUP}/token-infrastructure"
NAME_LABEL = f"{GROUP}/name"


class TokenAccounts:
    def __init__(self, hub: Manager, controller: Controller) -> None:
        self._clusters = hub.informers.of(CLUSTERS)
        resources: list[Any] = [SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS]
        self._informers: list[Informer[Any]] = [
            controller.watch(hub.informers.of(resource, label=TOKEN_LABEL), _addon_keys)
            for resource in resources
        ]

    def objects_of(self, addon_key: str) -> list[tuple[Informer[Any], Object]]:
        return [
            (informer, obj)
            for informer in self._informers
            for obj in informer.index("add-on", _addon_keys)[addon_key]
        ]

    async def sync(self, addon: ManagedClusterAddOn) -> Condition | None:
        """Returns the condition TokenInfrastructureReady, or None if the add-on is to have no account."""
        name, cluster = addon.name, self._clusters.get(addon.metadata.namespace)
        if not _uses_token(addon) or (cluster and not cluster.spec.hub_accepts_client):
            for informer, obj in self.objects_of(addon.key):
                await informer.delete(obj)
            return None
        account, role, namespace = account_name(name), f"{name}-token-role", addon.metadata.namespace
        metadata = {
            "labels": {NAME_LABEL: name, TOKEN_LABEL: "true"},
            "ownerReferences": [owner_reference(addon)],
        }
        rule = {
            "apiGroups": [""],
            "resources": ["serviceaccounts/token"],
            "verbs": ["create"],
            "resourceNames": [account],
        }
        agents = [
            rbac_subject("Group", prefix + namespace)
            for prefix in (IDENTITY_PREFIX, "open-cluster-management:")
        ]
        role_ref = {"apiGroup": RBAC, "kind": "Role", "name": role}
        bodies = [
            SERVICE_ACCOUNTS.body(account, namespace, metadata),
            ROLES.body(role, namespace, metadata, rules=[rule]),
            ROLE_BINDINGS.body(role, namespace, metadata, roleRef=role_ref, subjects=agents),
        ]
        objects = [
            await _ensure(informer, body) for informer, body in zip(self._informers, bodies, strict=True)
        ]
        # OCM's API has no field for the UID: both agents parse it out of this message.
        message = f"ServiceAccount {namespace}/{account} (UID: {objects[0].metadata.uid}) is ready"
        return condition(TOKEN_READY, True, reasons.TOKEN_ACCOUNT_READY, message)


def _uses_token(addon: ManagedClusterAddOn) -> bool:
    signers = [registration.signer_name for registration in addon.status.registrations]
    return addon.status.kube_client_driver == "token" and SIGNER in signers


def _addon_keys(obj: Object) -> list[str]:
    name = obj.metadata.labels.get(NAME_LABEL)
    return [object_key(name, obj.metadata.namespace)] if name else []


async def _ensure(informer: Informer[Object], body: Json) -> Object:
    name, namespace = body["metadata"]["name"], body["metadata"]["namespace"]
    try:
        return informer.get(name, namespace) or await informer.create(body)
    except Conflict:
        found = await informer.client.get(informer.resource, name, namespace)
    if TOKEN_LABEL not in found.metadata.labels:  # Someone else's account could have any permissions.
        raise MusterError(f"a {body['kind']} named {name} already exists, and does not belong to this add-on")
    return informer.observe(found)
