"""Pure: sorts an object's field managers into us, people and controllers, and takes over from earlier deploy tools.

Server-side apply removes a field only if nobody else owns it. So the fields of a tool that deployed the object
before must become ours, or they would outlive every manifest that drops them.
"""

from collections.abc import Collection
from dataclasses import dataclass

from muster.api.meta import Json
from muster.api.work import FIELD_MANAGER
from muster.manifests.compare import Location
from muster.manifests.field_sets import FieldPath, as_tree, field_path, fields_of, has_field, is_within
from muster.manifests.kinds import group_kind

# The managers that write whole manifests. `kubectl` is its server-side apply.
_DEPLOY_TOOLS = {
    "helm",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-expose",
    "kubectl-last-applied",
    "kubectl-replace",
    "kubectl-run",
}
# A manager's default name is the start of its user agent, which is Mozilla for a browser.
_INTERACTIVE_TOOLS = {"oc", "k9s", "dashboard", "headlamp", "Mozilla"}

# What a takeover leaves in place unless the manifest names it: it guards the object, or cannot be set again.
_KEPT_METADATA = [
    field_path("metadata", "finalizers"),
    field_path("metadata", "ownerReferences"),
    field_path("metadata", "labels", "app.kubernetes.io/managed-by"),
    field_path("metadata", "annotations", "helm.sh/resource-policy"),
    field_path("metadata", "annotations", "meta.helm.sh/release-name"),
    field_path("metadata", "annotations", "meta.helm.sh/release-namespace"),
]
_CONTENT = "data", "binaryData"
_KEPT_BY_KIND = {
    ("", "Namespace"): [field_path("metadata", "labels"), field_path("metadata", "annotations")],
    ("", "PersistentVolume"): [field_path("spec")],
    ("", "PersistentVolumeClaim"): [field_path("spec")],
    ("", "Secret"): [field_path("type"), field_path("immutable")],
    ("", "ConfigMap"): [field_path("immutable")],
    ("apps", "StatefulSet"): [
        field_path("spec", key) for key in ("serviceName", "podManagementPolicy", "volumeClaimTemplates")
    ],
}


@dataclass(frozen=True, slots=True)
class Ownership:
    ours: set[FieldPath]
    people: set[FieldPath]  # Edited by hand.
    controllers: set[FieldPath]  # Also other tools' fields, and those that must stay.
    entries: list[Json]  # managedFields, with all of `ours` in one entry.
    needs_merge: bool  # Server-side apply would see other owners than these, and give another result.


def is_person(manager: str) -> bool:
    return manager.startswith("kubectl") or manager in _INTERACTIVE_TOOLS


def is_deploy_tool(entry: Json) -> bool:
    return entry.get("manager") in _DEPLOY_TOOLS and not entry.get("subresource")


def may_remove(live: Json, location: Location, our_managers: set[str]) -> bool:
    """Whether the field is ours or an earlier deploy tool's, so that it goes when the manifest leaves it out."""
    entries = live["metadata"].get("managedFields") or []
    return field_path(*location) in fields_of(
        entry for entry in entries if entry.get("manager") in our_managers or is_deploy_tool(entry)
    )


def ownership_of(
    live: Json,
    manifest: Json,
    manager: str,
    *,
    take_over: bool,
    preserved: Collection[Location] = (),
    released: Collection[Location] = (),
) -> Ownership:
    """`preserved` fields are not taken over. `released` fields stop being ours, and keep their values."""
    kept, given_up = _kept_roots(manifest, preserved), {field_path(*location) for location in released}
    ours: set[FieldPath] = set()
    others, needs_merge = [], False
    for entry in live["metadata"].get("managedFields") or []:
        fields = fields_of([entry])
        if _is_ours(entry, manager):
            ours |= fields
            needs_merge |= entry.get("operation") == "Update"
        elif take_over and is_deploy_tool(entry):
            left = {path for path in fields if is_within(path, kept) and not has_field(manifest, path)}
            left |= {path for path in fields if any(_leads_to(path, location) for location in preserved)}
            ours |= fields - left
            needs_merge |= left != fields
            others += [entry | {"fieldsV1": as_tree(left)}] if left else []
        else:
            others.append(entry)
    by_hand = [entry for entry in others if is_person(entry.get("manager", "")) and not is_deploy_tool(entry)]
    people = fields_of(by_hand)
    needs_merge |= bool(ours & given_up)
    ours -= given_up
    needs_merge |= take_over and not all(has_field(manifest, path) for path in ours & people)
    applied = {"manager": manager, "operation": "Apply", "apiVersion": manifest["apiVersion"]}
    applied |= {"fieldsType": "FieldsV1", "fieldsV1": as_tree(ours)}
    controllers = fields_of(entry for entry in others if entry not in by_hand) | given_up
    return Ownership(ours, people, controllers, [applied, *others], needs_merge)


def at_version(entries: list[Json], api_version: str) -> list[Json]:
    """managedFields with every entry at this version. An entry at a removed CRD version fails every apply."""
    groups: dict[tuple[object, ...], list[Json]] = {}
    for entry in entries:
        groups.setdefault(tuple(map(entry.get, ("manager", "operation", "subresource"))), []).append(entry)
    return [
        group[-1] | {"apiVersion": api_version, "fieldsV1": as_tree(fields_of(group))}
        for group in groups.values()
    ]


def _is_ours(entry: Json, manager: str) -> bool:
    writer = entry.get("manager"), entry.get("operation")
    return writer in ((manager, "Apply"), (FIELD_MANAGER, "Update")) and not entry.get("subresource")


def _kept_roots(manifest: Json, preserved: Collection[Location]) -> list[FieldPath]:
    kind = group_kind(manifest)
    roots = _KEPT_METADATA + _KEPT_BY_KIND.get(kind, [])
    # One that is shipped without values is a placeholder for what someone put there.
    if kind in (("", "Secret"), ("", "ConfigMap")) and not any(
        value and (part, key) not in preserved
        for part in _CONTENT
        if isinstance(manifest.get(part), dict)
        for key, value in manifest[part].items()
    ):
        roots += map(field_path, _CONTENT)
    return roots


def _leads_to(path: FieldPath, location: Location) -> bool:
    """Whether the path is at or below the location. An index stands for any item of its list."""
    return len(path) >= len(location) and all(
        isinstance(key, int) or step == f"f:{key}" for step, key in zip(path, location, strict=False)
    )
