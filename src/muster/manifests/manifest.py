"""A Kubernetes object as a user wrote it, and the checks that every manifest must pass."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from muster.api.meta import Json
from muster.errors import MusterError

TYPE_NAMES = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
}


class ManifestError(MusterError):
    """An input that is not a valid manifest, or a manifest that cannot be applied."""


@dataclass(frozen=True, slots=True)
class Manifest:
    body: Json
    origin: str
    """Where the object starts, as `file:line`."""


def validated(body: Json, origin: str) -> Manifest:
    match body:
        case {"metadata": {"generateName": str(prefix), "annotations": {"helm.sh/hook": _}} as metadata}:
            # A hook is not tracked, so it needs no fixed name. The agent completes this one for each run.
            body = body | {"metadata": metadata | {"name": metadata.get("name") or prefix}}
    if error := next(_validation_errors(body), None):
        raise ManifestError(f"{origin}: {error}")
    return Manifest(body, origin)


def _validation_errors(body: Json) -> Iterator[str]:
    """Validation errors. Each check relies on those before it, so take only the first."""
    yield from _required(body, "apiVersion", "apiVersion")
    yield from _required(body, "kind", "kind")
    metadata = {} if body.get("metadata") is None else body["metadata"]
    if not isinstance(metadata, dict):
        yield f"metadata must be a mapping, not {TYPE_NAMES[type(metadata)]}"
    if metadata.get("name") in (None, ""):
        if body["kind"] == "Kustomization" and body["apiVersion"].startswith("kustomize.config.k8s.io/"):
            yield "this is a kustomization; name its folder with -k, or pipe in `kubectl kustomize`"
        if metadata.get("generateName"):
            yield "metadata.generateName is not supported, as objects are tracked by name; set metadata.name"
    yield from _required(metadata, "name", "metadata.name")
    yield from _optional_string(metadata.get("namespace"), "metadata.namespace")
    for field in ("labels", "annotations"):
        entries = {} if metadata.get(field) is None else metadata[field]
        if not isinstance(entries, dict):
            yield f"metadata.{field} must be a mapping, not {TYPE_NAMES[type(entries)]}"
        for key, value in entries.items():
            if not isinstance(value, str):
                yield _not_a_string(value, f"metadata.{field}[{json.dumps(key[:80])}]")


def _required(mapping: Json, key: str, field: str) -> Iterator[str]:
    if mapping.get(key) in (None, ""):
        yield f"{field} is missing"
    yield from _optional_string(mapping[key], field)


def _optional_string(value: Any, field: str) -> Iterator[str]:
    if not isinstance(value, str | None):
        yield _not_a_string(value, field)


def _not_a_string(value: Any, field: str) -> str:
    fix = 'quote it, or write "" for an empty value' if value is None else "quote it"
    return f"{field} must be a string, not {TYPE_NAMES[type(value)]}; {fix}"
