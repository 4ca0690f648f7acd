"""Decides which of an API server's objects belong in a hub's backup."""

from collections.abc import Collection, Iterator
from typing import Any

from muster.api import addon, builtin, cluster_manager, node
from muster.api.addon import WEBHOOK_SECRET
from muster.api.cluster import BOOTSTRAP_GROUP, HUB_NAMESPACE
from muster.api.meta import Json, Resource
from muster.api.release import RELEASE_NAMESPACE
from muster.backups.archive import SavedObject
from muster.install.cluster_mirror import is_mirror
from muster.install.cluster_rbac import role_name
from muster.install.objects import CONFIG_MAPS

OWN_GROUP = node.GROUP
OWN_NAMESPACES = RELEASE_NAMESPACE, node.NAMESPACE
_SIGNER_NAMESPACES = HUB_NAMESPACE, cluster_manager.NAMESPACE
# Kubernetes' own kinds, of which only some objects belong to the hub.
SHARED_KINDS: list[Resource[Any]] = [
    builtin.SECRETS,
    CONFIG_MAPS,
    builtin.SERVICE_ACCOUNTS,
    builtin.ROLES,
    builtin.ROLE_BINDINGS,
    builtin.CLUSTER_ROLES,
    builtin.CLUSTER_ROLE_BINDINGS,
]
# The label prefix on objects that an operator creates, and would create again.
_OPERATOR_LABEL_PREFIX = "open-cluster-management.io/created-by-"

Reference = tuple[str, str, str, str]  # Group, plural, namespace and name.


def reference_to(saved: SavedObject) -> Reference:
    meta = saved.object.metadata
    return saved.resource.group, saved.resource.plural, meta.namespace, meta.name


def is_referenced_or_owned(
    saved: SavedObject, referenced: Collection[Reference], owner_uids: Collection[str]
) -> bool:
    owners = saved.object.metadata.owner_references
    return reference_to(saved) in referenced or any(owner.uid in owner_uids for owner in owners)


def belongs_to_hub(saved: SavedObject, namespaces: Collection[str]) -> bool:
    """Decides for an object of a shared kind that no saved object references or owns."""
    meta, kind = saved.object.metadata, saved.resource.kind
    if any(key.startswith(_OPERATOR_LABEL_PREFIX) for key in meta.labels):
        return False
    if kind == "Secret":
        secret = builtin.SECRETS.decode(saved.object.text)
        type = saved.object.json().get("type", "")
        if type == "kubernetes.io/service-account-token" or meta.name == WEBHOOK_SECRET:
            return False  # Neither would work on another server.
        if BOOTSTRAP_GROUP.encode() in secret.data.get("auth-extra-groups", b"").split(b","):
            return True
        if type.startswith(f"{OWN_GROUP}/") or (
            meta.namespace == HUB_NAMESPACE and meta.name.startswith("muster-")
        ):
            return True
    if kind in ("Secret", "ConfigMap") and (meta.namespace in namespaces or meta.namespace in OWN_NAMESPACES):
        return meta.name != "kube-root-ca.crt" and not is_mirror(saved.object)
    if addon.ADDON_LABEL in meta.labels or any(key.startswith(f"{OWN_GROUP}/") for key in meta.labels):
        # A cluster's access is left for the hub to grant, so that no agent sees a hub that is half restored.
        return not meta.name.startswith(role_name(""))
    return False


def references_from(saved: SavedObject) -> Iterator[Reference]:
    """The configs, signers and roles that an add-on's objects refer to."""
    if saved.resource.group == addon.GROUP:
        body = saved.object.json()
        body.get("spec", {}).pop("agentSpec", None)  # Its manifests refer to objects on the clusters.
        yield from _nested_references([body.get("spec"), body.get("status")])


def _nested_references(value: Any) -> Iterator[Reference]:
    if isinstance(value, list):
        for item in value:
            yield from _nested_references(item)
    elif isinstance(value, dict):
        yield from _direct_references(value)
        yield from _nested_references(list(value.values()))


def _direct_references(entry: Json) -> Iterator[Reference]:
    def text(source: Any, key: str) -> str:
        return str(source.get(key, "")) if isinstance(source, dict) else ""

    for config in entry, entry.get("defaultConfig"), entry.get("desiredConfig"):
        if text(entry, "resource") and text(config, "name"):
            yield (
                text(entry, "group"),
                text(entry, "resource"),
                text(config, "namespace"),
                text(config, "name"),
            )
    if signer := entry.get("signingCA"):
        for namespace in [text(signer, "namespace")] if text(signer, "namespace") else _SIGNER_NAMESPACES:
            yield "", "secrets", namespace, text(signer, "name")
    if name := text(entry, "clusterRoleName"):
        yield builtin.RBAC, "clusterroles", "", name
    if role := entry.get("roleRef"):
        local = text(role, "kind") == "Role"
        plural, namespace = ("roles", text(entry, "namespace")) if local else ("clusterroles", "")
        yield builtin.RBAC, plural, namespace, text(role, "name")
