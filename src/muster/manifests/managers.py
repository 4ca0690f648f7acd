"""Reading and rewriting managedFields, the server's record of who wrote which field."""

from typing import Any

import msgspec

from muster.api.meta import Json
from muster.manifests.compare import Location, first_difference, overlay


def managers_of(live: Json, location: Location) -> list[str]:
    """Those who own the field, or the whole value that it is part of."""
    return [each.get("manager", "") for each in _entries(live) if _owns(each.get("fieldsV1"), live, location)]


def applied_fields(live: Json, manager: str) -> Json | None:
    return next((each.get("fieldsV1") for each in _entries(live) if _is(each, manager, "Apply")), None)


def handed_over(live: Json, updater: str, applier: str) -> list[Json] | None:
    """managedFields with what `updater` wrote by Update given to `applier`, or None if it wrote nothing.

    Without this, server-side apply would conflict with our own earlier writes and never remove their fields.
    """
    updates = [each for each in _entries(live) if _is(each, updater, "Update")]
    if not updates:
        return None
    ours = [each for each in _entries(live) if _is(each, applier, "Apply")] + updates
    fields: Json = {}
    for each in ours:
        fields = overlay(fields, each.get("fieldsV1", {}))
    joined = ours[0] | {"manager": applier, "operation": "Apply", "fieldsV1": fields}
    return [joined, *(each for each in _entries(live) if each not in ours)]


def _entries(live: Json) -> list[Json]:
    return live["metadata"].get("managedFields") or []


def _is(entry: Json, manager: str, operation: str) -> bool:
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
