"""Pure: adapts a manifest to the changes that Kubernetes cannot take back, by keeping the live value."""

import copy
from collections.abc import Callable, Iterator

from muster.api.meta import Json
from muster.formats import quantity
from muster.manifests.field_sets import field_path, fields_of
from muster.manifests.kinds import group_kind
from muster.manifests.ownership import is_deploy_tool

_CLAIM = "", "PersistentVolumeClaim"
_SIZE = field_path("spec", "resources", "requests", "storage")


def has_one_way_changes(manifest: Json) -> bool:
    return group_kind(manifest) in _RULES


def for_rollback(manifest: Json, live: Json) -> tuple[Json, list[str]]:
    """The nearest to the manifest that the object can go back to, and a note for each difference."""
    body = copy.deepcopy(manifest)
    rule = _RULES.get(group_kind(manifest))
    return body, list(rule(body, live)) if rule else []


def for_expansion_by_others(manifest: Json, live: Json, our_managers: set[str]) -> tuple[Json, list[str]]:
    """Leaves out a claim's size if a person or a resizer has raised it. That drift cannot be repaired."""
    if group_kind(manifest) != _CLAIM or not (note := _expansion(manifest, live)):
        return manifest, []
    owners = [entry for entry in live["metadata"].get("managedFields") or [] if _SIZE in fields_of([entry])]
    if not owners or any(entry.get("manager") in our_managers or is_deploy_tool(entry) for entry in owners):
        return manifest, []
    body = copy.deepcopy(manifest)
    del _requests(body)["storage"]
    return body, [f"{note} (expanded by {owners[0].get('manager')})"]


def _claim(body: Json, live: Json) -> Iterator[str]:
    if note := _expansion(body, live):
        _requests(body)["storage"] = _requests(live)["storage"]
        yield note
    yield from _set_once(body, live, "storageClassName", "volumeName", "volumeAttributesClassName")


def _volume(body: Json, live: Json) -> Iterator[str]:
    return _set_once(body, live, "nodeAffinity", "volumeAttributesClassName")


def _crd(body: Json, live: Json) -> Iterator[str]:
    spec = body.get("spec") or {}
    versions = spec.get("versions") or []
    missing = set(live.get("status", {}).get("storedVersions") or []) - {
        item.get("name") for item in versions
    }
    if not versions or not missing:
        return
    versions += [item | {"storage": False} for item in live["spec"]["versions"] if item["name"] in missing]
    yield f"version {', '.join(sorted(missing))} stays, because objects may be stored in it"
    # Without their webhook, those objects would be read with the wrong schema and lose fields.
    conversion = live["spec"].get("conversion", {})
    if (
        conversion.get("strategy") == "Webhook"
        and (spec.get("conversion") or {}).get("strategy") != "Webhook"
    ):
        spec["conversion"] = conversion
        yield "its conversion webhook stays, and must keep running"


def _immutable_flag(body: Json, live: Json) -> Iterator[str]:
    if live.get("immutable") and not body.get("immutable"):
        body["immutable"] = True
        yield "it stays immutable, because that cannot be undone"


def _set_once(body: Json, live: Json, *keys: str) -> Iterator[str]:
    """Only a field that the manifest would remove counts. One that the server or a controller set stays anyway."""
    entries = live["metadata"].get("managedFields") or []
    applied = {
        path[:2] for path in fields_of(entry for entry in entries if entry.get("operation") == "Apply")
    }
    spec = body.get("spec") or {}
    for key in keys:
        if live["spec"].get(key) and not spec.get(key) and field_path("spec", key) in applied:
            spec[key] = live["spec"][key]
            yield f"spec.{key} stays, because it cannot be unset"


def _expansion(manifest: Json, live: Json) -> str:
    wanted, current = _requests(manifest).get("storage"), _requests(live).get("storage")
    if wanted and current and quantity.parse(wanted) < quantity.parse(current):
        return f"its size stays {current} instead of {wanted}, because a claim cannot shrink"
    return ""


def _requests(claim: Json) -> Json:
    return ((claim.get("spec") or {}).get("resources") or {}).get("requests") or {}


_RULES: dict[tuple[str, str], Callable[[Json, Json], Iterator[str]]] = {
    _CLAIM: _claim,
    ("", "PersistentVolume"): _volume,
    ("", "ConfigMap"): _immutable_flag,
    ("", "Secret"): _immutable_flag,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _crd,
}
