"""Pure: the Update strategy. The manifest replaces the live object, except for what others are meant to fill in."""

import copy
import re

from muster.api.meta import Json
from muster.api.release import REPLACE
from muster.manifests.compare import overlay, without_status
from muster.manifests.kinds import group_kind, is_custom
from muster.manifests.managers import managers_of
from muster.manifests.prepare import certificate_holders

_METADATA_ONLY = {("", "Namespace"), ("", "ServiceAccount")}
# The server fills in parts of these and then refuses to see them changed.
_FILLED_IN = {("", "Pod"), ("", "PersistentVolumeClaim"), ("", "PersistentVolume"), ("batch", "Job")}
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_STORAGE_CLASS = "storage.k8s.io", "StorageClass"
_HOLDS_DATA = {("", "PersistentVolumeClaim"), ("", "PersistentVolume")}
_HOLDS_OBJECTS = {("", "Namespace"), ("apiextensions.k8s.io", "CustomResourceDefinition")}
_FIELD_FAULT = re.compile(r"(?:is invalid: \[?|, )([\w.\[\]]+): (?:Invalid value|Forbidden): ")
_FIXED = re.compile(r"immutable|updates to .* forbidden|may not change|cannot change")


def creation(manifest: Json) -> Json:
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "ownerReferences"}
    return manifest | {"metadata": metadata}


def replacement(manifest: Json, live: Json, manager: str) -> Json:
    """The object to write in place of the live one. It keeps the live version, so a newer write is not lost."""
    kind, metadata = group_kind(manifest), _merged_metadata(live["metadata"], manifest)
    if kind in _METADATA_ONLY:
        return live | {"metadata": metadata}
    if kind in _FILLED_IN:
        return live | {"metadata": metadata, "spec": overlay(live.get("spec"), manifest.get("spec") or {})}
    result = copy.deepcopy(without_status(manifest)) | {"metadata": metadata}
    if "status" in live:
        result["status"] = live["status"]
    if kind == ("", "Secret") and (kept := _others_data(manifest, live, manager)):
        result["data"] = kept | (result.get("data") or {})
    elif kind == ("", "Service"):
        theirs = _written_by_others(live, "spec", manager).items()
        result["spec"] = {k: v for k, v in theirs if k not in ("selector", "type")} | (
            result.get("spec") or {}
        )
    elif kind == ("rbac.authorization.k8s.io", "ClusterRole") and manifest.get("aggregationRule"):
        result["rules"] = live.get("rules")
    elif kind == _STORAGE_CLASS and _DEFAULT_CLASS in live["metadata"].get("annotations", {}):
        metadata.setdefault("annotations", {})[_DEFAULT_CLASS] = live["metadata"]["annotations"][
            _DEFAULT_CLASS
        ]
    _keep_certificates(result, live)
    return result


def must_recreate(manifest: Json, refusal: str) -> bool:
    """Whether an update that the server refused is one for which the object is deleted and made again."""
    kind = group_kind(manifest)
    fixed = "immutable" in refusal or "updates to" in refusal
    return fixed and kind in (("", "Secret"), _STORAGE_CLASS)


def immutable_fields(refusal: str) -> list[str]:
    """The fields that an API server's refusal says cannot change. It quotes each value whole, in kilobytes."""
    _, *parts = _FIELD_FAULT.split(refusal)
    return list(
        dict.fromkeys(field for field, why in zip(parts[::2], parts[1::2], strict=True) if _FIXED.search(why))
    )


def briefly(refusal: str) -> str:
    fields = immutable_fields(refusal)
    return f"{', '.join(fields)} cannot be changed unless the object is replaced" if fields else refusal


def may_replace(manifest: Json, *, generally: bool) -> bool:
    """What may hold data is replaced only if its own manifest says so, and what holds objects never is."""
    kind = group_kind(manifest)
    if (manifest["metadata"].get("annotations") or {}).get(REPLACE) == "true":
        return kind not in _HOLDS_OBJECTS
    return generally and not is_custom(kind[0]) and kind not in _HOLDS_DATA | _HOLDS_OBJECTS


def _merged_metadata(base: Json, manifest: Json) -> Json:
    metadata = dict(base)
    for part in ("labels", "annotations"):
        if merged := (base.get(part) or {}) | (manifest["metadata"].get(part) or {}):
            metadata[part] = merged
    return metadata


def _others_data(manifest: Json, live: Json, manager: str) -> Json:
    data: Json = live.get("data") or {}
    if live.get("type") == "kubernetes.io/service-account-token":
        return data
    if any((manifest.get("data") or {}).values()):
        return {}
    return _written_by_others(live, "data", manager)


def _written_by_others(live: Json, part: str, manager: str) -> Json:
    fields: Json = live.get(part) or {}
    return {key: value for key, value in fields.items() if set(managers_of(live, (part, key))) - {manager}}


def _keep_certificates(result: Json, live: Json) -> None:
    def identity(obj: Json, location: tuple[str | int, ...]) -> object:
        return obj["webhooks"][location[1]].get("name") if location[0] == "webhooks" else None

    bundles = {
        identity(live, location): holder.get("caBundle") for location, holder in certificate_holders(live)
    }
    for location, holder in certificate_holders(result):
        if not holder.get("caBundle") and (bundle := bundles.get(identity(result, location))):
            holder["caBundle"] = bundle
