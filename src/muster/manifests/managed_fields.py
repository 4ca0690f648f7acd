"""Reads and rewrites managedFields, the server's record of who wrote which field."""

from typing import Any

import msgspec

from muster.api.meta import Json
from muster.manifests.compare import Location, first_difference
from muster.manifests.field_sets import as_tree, fields_of


def managers_of(live: Json, location: Location) -> list[str]:
    """The managers that own the field, or the atomic value that contains it."""
    return [
        entry.get("manager", "") for entry in _entries(live) if _owns(entry.get("fieldsV1"), live, location)
    ]


def written_fields(live: Json, managers: set[str]) -> list[Json | None]:
    return [entry.get("fieldsV1") for entry in _entries(live) if entry.get("manager") in managers]


def transferred_to_applier(live: Json, updater: str, applier: str) -> list[Json] | None:
    """managedFields with what `updater` wrote by Update transferred to `applier`, or None if it wrote nothing.

    Without this, server-side apply would conflict with the agent's own earlier writes and never remove their fields.
    """
    updates = [entry for entry in _entries(live) if _matches(entry, updater, "Update")]
    if not updates:
        return None
    ours = [entry for entry in _entries(live) if _matches(entry, applier, "Apply")] + updates
    fields = as_tree(fields_of(ours))
    combined = ours[0] | {"manager": applier, "operation": "Apply", "fieldsV1": fields}
    return [combined, *(entry for entry in _entries(live) if entry not in ours)]


def _entries(live: Json) -> list[Json]:
    return live["metadata"].get("managedFields") or []


def _matches(entry: Json, manager: str, operation: str) -> bool:
    return (entry.get("manager"), entry.get("operation"), entry.get("subresource")) == (
        manager,
        operation,
        None,
    )


def _owns(fields: Json | None, value: Any, location: Location) -> bool:
    if fields is None:
        return False
    if not location or not fields:
        return True
    step, rest = location[0], location[1:]
    if isinstance(step, str):
        if not isinstance(value, dict) or step not in value:
            return False
        return _owns(fields.get(f"f:{step}"), value[step], rest)
    if not isinstance(value, list) or step >= len(value):
        return False
    return any(
        first_difference(msgspec.json.decode(key[2:]), value[step]) is None
        and _owns(nested, value[step], rest)
        for key, nested in fields.items()
        if key.startswith(("k:", "v:"))
    )
