"""Pure: recognizes a rejected change to an immutable field, and decides whether the object may be replaced."""

import re
from collections.abc import Sequence

from muster.api.kept import DELETE_DATA
from muster.api.meta import Json
from muster.api.release import REPLACE
from muster.kube.errors import Invalid
from muster.manifests.kinds import group_kind, is_custom

# The Update strategy recreates these to change an immutable field, as OCM's does.
RECREATED_KINDS = {("", "Secret"), ("storage.k8s.io", "StorageClass")}
_HOLDS_DATA = {("", "PersistentVolumeClaim"), ("", "PersistentVolume")}
_HOLDS_OBJECTS = {("", "Namespace"), ("apiextensions.k8s.io", "CustomResourceDefinition")}

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
# No cause type means "immutable", so the text decides. A CRD's schema errors say "in body" after a field's name.
_SAYS_IMMUTABLE = re.compile(
    r"(Invalid value|Forbidden):(?!.* in body )"
    r".*( immutable\b|updates to .* forbidden|may not change|cannot change)"
)


def rejected_fields(error: Invalid) -> list[str]:
    """The fields that the causes of the server's Status say cannot be changed."""
    causes = error.details.get("causes") or []
    fields = (
        cause["field"]
        for cause in causes
        if cause.get("field") and cause.get("reason") in ("FieldValueInvalid", "FieldValueForbidden")
        if says_immutable(cause.get("message") or "")
    )
    return list(dict.fromkeys(fields))


def says_immutable(cause_message: str) -> bool:
    """The user's values cannot match: they are in quotes, or in a diff after the first line."""
    return _SAYS_IMMUTABLE.match(_QUOTED.sub('""', cause_message)) is not None


def describe(fields: Sequence[str]) -> str:
    """Replaces the server's message, which quotes each value in full and can run to kilobytes."""
    return f"{', '.join(fields)} cannot be changed unless the object is replaced"


def update_recreates(manifest: Json, error: Invalid) -> bool:
    """Whether the Update strategy responds to this rejection by deleting and recreating the object."""
    return group_kind(manifest) in RECREATED_KINDS and bool(rejected_fields(error))


def may_lose_data(manifest: Json) -> bool:
    """Whether the object may be replaced although that deletes data. Only its own manifest can allow it."""
    annotations = manifest["metadata"].get("annotations") or {}
    return "true" in (annotations.get(REPLACE), annotations.get(DELETE_DATA))


def may_replace(manifest: Json, *, work_allows: bool) -> bool:
    """An object that may hold data is replaced only if its own manifest allows it. A Namespace or CRD never is."""
    kind = group_kind(manifest)
    if (manifest["metadata"].get("annotations") or {}).get(REPLACE) == "true":
        return kind not in _HOLDS_OBJECTS
    return work_allows and not is_custom(kind[0]) and kind not in _HOLDS_DATA | _HOLDS_OBJECTS
