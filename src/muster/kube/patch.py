"""JSON merge patches (RFC 7386)."""

from typing import Any

import msgspec

from muster.api.meta import Json


def difference(old: Any, new: Any) -> Json:
    """The merge patch that turns one model or dict into another. It is empty if they are equal."""
    return {} if old == new else _difference(msgspec.to_builtins(old), msgspec.to_builtins(new))


def _difference(old: Json, new: Json) -> Json:
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if nested := _difference(old[key], value):
                patch[key] = nested
        elif key not in old or old[key] != value:
            patch[key] = value
    return patch
