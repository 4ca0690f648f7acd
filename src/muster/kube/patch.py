"""JSON merge patches (RFC 7386)."""

from typing import Any

import msgspec

from muster.api.meta import Json

JSON_PATCH = "application/json-patch+json"


def difference(old: Any, new: Any) -> Json:
    """The merge patch that turns one model or dict into another. It is empty if they are equal."""
    if isinstance(old, msgspec.Struct) and old == new:
        return {}
    # Compared as the server would see them, so that raw JSON, bytes and tuples count by their content.
    return _difference(*msgspec.json.decode(msgspec.json.encode([old, new])))


def _difference(old: Json, new: Json) -> Json:
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if nested := _difference(old[key], value):
                patch[key] = nested
        elif key not in old or not _same(old[key], value):
            patch[key] = value
    return patch


def _same(old: Any, new: Any) -> bool:
    """Equality as in JSON, where true is not 1."""
    if old != new:
        return False
    if isinstance(old, dict):
        return all(_same(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return all(map(_same, old, new))
    return isinstance(old, bool) == isinstance(new, bool)
