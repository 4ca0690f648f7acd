"""Compares a manifest with a live object, which also contains what the server and other controllers added."""

import hashlib
from typing import Any

import msgspec

from muster.api.meta import Json

Location = tuple[str | int, ...]

_BOOKKEEPING = ("managedFields", "resourceVersion", "generation")
_encode = msgspec.json.Encoder(order="sorted").encode


def digest(*values: Any) -> str:
    return hashlib.blake2b(_encode(values), digest_size=12).hexdigest()


def first_difference(desired: Any, live: Any, at: Location = ()) -> Location | None:
    """The first place where the live value differs from the desired one. Extra keys do not count; extra items do."""
    if isinstance(desired, dict) and isinstance(live, dict):
        parts: list[tuple[Any, Any, Any]] = [(key, value, live.get(key)) for key, value in desired.items()]
    elif isinstance(desired, list) and isinstance(live, list) and len(desired) == len(live):
        parts = list(zip(range(len(live)), desired, live, strict=True))
    else:  # Servers leave out empty values.
        return None if desired == live or desired is None or (live is None and not desired) else at
    for key, desired_child, live_child in parts:
        if (found := first_difference(desired_child, live_child, (*at, key))) is not None:
            return found
    return None


def projection(live: Any, manifest: Any) -> Any:
    """The live values of the keys that the manifest has. Lists are taken whole."""
    if not isinstance(live, dict) or not isinstance(manifest, dict):
        return live
    return {key: projection(live.get(key), value) for key, value in manifest.items()}


def without_status(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if key != "status"}


def same_content(first: Json, second: Json) -> bool:
    """Whether two states of an object differ in nothing but status and the server's bookkeeping."""

    def content(obj: Json) -> Json:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
        return without_status(obj) | {"metadata": metadata}

    return content(first) == content(second)


def overlay(live: Any, desired: Any) -> Any:
    """The live value with the desired one written over it. Nothing that only the live one has is removed."""
    if isinstance(live, dict) and isinstance(desired, dict):
        return live | {
            key: overlay(live.get(key), value) for key, value in desired.items() if value is not None
        }
    if not (
        isinstance(live, list)
        and isinstance(desired, list)
        and all(isinstance(item, dict) for item in live + desired)
    ):
        return desired
    result = list(live)
    for item in desired:
        if not any(first_difference(item, existing) is None for existing in result):
            same_name = [
                index
                for index, existing in enumerate(result)
                if "name" in item and existing.get("name") == item["name"]
            ]
            if same_name:
                result[same_name[0]] = overlay(result[same_name[0]], item)
            else:
                result.append(item)
    return result


def format_location(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
