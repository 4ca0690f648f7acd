"""Pure: request bodies for the Update strategy. The manifest replaces the object, except for what others fill in."""

import copy

from muster.api.meta import Json
from muster.manifests.compare import overlay, without_status
from muster.manifests.kinds import group_kind
from muster.manifests.managed_fields import managers_of
from muster.manifests.prepare import ca_bundle_parents

_METADATA_ONLY = {("", "Namespace"), ("", "ServiceAccount")}
# The server fills in parts of these and then rejects changes to them.
_SERVER_COMPLETED = {("", "Pod"), ("", "PersistentVolumeClaim"), ("", "PersistentVolume"), ("batch", "Job")}
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_STORAGE_CLASS = "storage.k8s.io", "StorageClass"


def create_body(manifest: Json) -> Json:
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "ownerReferences"}
    return manifest | {"metadata": metadata}


def update_body(manifest: Json, live: Json, manager: str) -> Json:
    """The body that updates the live object. It keeps the live resourceVersion, so a newer write is not lost."""
    kind, metadata = group_kind(manifest), _merged_metadata(live["metadata"], manifest)
    if kind in _METADATA_ONLY:
        return live | {"metadata": metadata}
    if kind in _SERVER_COMPLETED:
        return live | {"metadata": metadata, "spec": overlay(live.get("spec"), manifest.get("spec") or {})}
    result = copy.deepcopy(without_status(manifest)) | {"metadata": metadata}
    if "status" in live:
        result["status"] = live["status"]
    if kind == ("", "Secret") and (kept := _secret_data_to_keep(manifest, live, manager)):
        result["data"] = kept | (result.get("data") or {})
    elif kind == ("", "Service"):
        theirs = _written_by_others(live, "spec", manager).items()
        result["spec"] = {key: value for key, value in theirs if key not in ("selector", "type")} | (
            result.get("spec") or {}
        )
    elif kind == ("rbac.authorization.k8s.io", "ClusterRole") and manifest.get("aggregationRule"):
        result["rules"] = live.get("rules")
    elif kind == _STORAGE_CLASS and _DEFAULT_CLASS in live["metadata"].get("annotations", {}):
        metadata.setdefault("annotations", {})[_DEFAULT_CLASS] = live["metadata"]["annotations"][
            _DEFAULT_CLASS
        ]
    _keep_ca_bundles(result, live)
    return result


def _merged_metadata(base: Json, manifest: Json) -> Json:
    metadata = dict(base)
    for part in ("labels", "annotations"):
        if merged := (base.get(part) or {}) | (manifest["metadata"].get(part) or {}):
            metadata[part] = merged
    return metadata


def _secret_data_to_keep(manifest: Json, live: Json, manager: str) -> Json:
    data: Json = live.get("data") or {}
    if live.get("type") == "kubernetes.io/service-account-token":
        return data
    if any((manifest.get("data") or {}).values()):
        return {}
    return _written_by_others(live, "data", manager)


def _written_by_others(live: Json, part: str, manager: str) -> Json:
    fields: Json = live.get(part) or {}
    return {key: value for key, value in fields.items() if set(managers_of(live, (part, key))) - {manager}}


def _keep_ca_bundles(result: Json, live: Json) -> None:
    def webhook_name(obj: Json, location: tuple[str | int, ...]) -> object:
        return obj["webhooks"][location[1]].get("name") if location[0] == "webhooks" else None

    bundles = {
        webhook_name(live, location): parent.get("caBundle") for location, parent in ca_bundle_parents(live)
    }
    for location, parent in ca_bundle_parents(result):
        if not parent.get("caBundle") and (bundle := bundles.get(webhook_name(result, location))):
            parent["caBundle"] = bundle
