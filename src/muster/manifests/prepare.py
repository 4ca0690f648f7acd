"""Normalizes a handwritten or exported manifest before it is sent to an API server."""

import base64
from collections.abc import Iterator
from typing import Any

from muster.api.meta import Json
from muster.manifests.compare import Location
from muster.manifests.kinds import group_kind
from muster.manifests.manifest import ManifestError

_SERVER_SET = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
# The last is an encoded newline, which generators write where a value is required.
_EMPTY_CA_BUNDLES = ("", None, "Cg==")


def normalized(manifest: Json) -> Json:
    """A copy without server-set fields, and with a Secret's stringData merged into its data."""
    result: Json = _without_null_timestamps(manifest)
    result["metadata"] = {key: value for key, value in result["metadata"].items() if key not in _SERVER_SET}
    # Kubernetes' controllers manage these two fields, and would keep overwriting the manifest's values.
    if result["kind"] == "ClusterRole" and result.get("aggregationRule"):
        result.pop("rules", None)
    if result["kind"] == "Deployment":
        (result["metadata"].get("annotations") or {}).pop("deployment.kubernetes.io/revision", None)
    if group_kind(result) == ("", "Secret") and (texts := result.pop("stringData", None)):
        data = result.get("data") or {}
        if not isinstance(texts, dict) or not isinstance(data, dict):
            raise ManifestError("data and stringData must be maps")
        for key, text in texts.items():
            if not isinstance(text, str):
                raise ManifestError(f"stringData.{key} must be a string; put it in quotes")
            encoded = base64.b64encode(text.encode()).decode()
            if data.setdefault(key, encoded) != encoded:
                raise ManifestError(f"data.{key} and stringData.{key} differ")
        result["data"] = data
    return result


def placeholders(manifest: Json) -> Iterator[Location]:
    """The values that are shipped empty for a controller to fill in."""
    match group_kind(manifest), manifest:
        case ("", "Secret"), {"data": dict(data)}:
            yield from (("data", key) for key, value in data.items() if not value)
        case _:
            for location, parent in ca_bundle_parents(manifest):
                if "caBundle" in parent and parent["caBundle"] in _EMPTY_CA_BUNDLES:
                    yield (*location, "caBundle")


def ca_bundle_parents(obj: Json) -> Iterator[tuple[Location, Json]]:
    """The parts of an object that take a caBundle."""
    match group_kind(obj), obj:
        case ("admissionregistration.k8s.io", _), {"webhooks": list(webhooks)}:
            for index, webhook in enumerate(webhooks):
                if isinstance(webhook, dict) and isinstance(webhook.get("clientConfig"), dict):
                    yield ("webhooks", index, "clientConfig"), webhook["clientConfig"]
        case ("apiextensions.k8s.io", _), {
            "spec": {"conversion": {"webhook": {"clientConfig": dict() as parent}}}
        }:
            yield ("spec", "conversion", "webhook", "clientConfig"), parent
        case ("apiregistration.k8s.io", _), {"spec": dict() as parent}:
            yield ("spec",), parent


def _without_null_timestamps(value: Any) -> Any:
    """Go programs write `creationTimestamp: null` into templates, which makes every apply look like a change."""
    if isinstance(value, list):
        return [_without_null_timestamps(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _without_null_timestamps(child)
            for key, child in value.items()
            if child is not None or key != "creationTimestamp"
        }
    return value
