"""Comparing a manifest with a live object, which also holds what the server and other controllers added."""

import hashlib
from typing import Any

import msgspec

from muster.api.meta import Json

Location = tuple[str | int, ...]

_BOOKKEEPING = ("managedFields", "resourceVersion", "generation")
_encode = msgspec.json.Encoder(order="sorted").encode


def digest(*values: Any) -> str:
    return hashlib.blake2b(_encode(values), digest_size=12).hexdigest()


def first_difference(wanted: Any, live: Any, at: Location = ()) -> Location | None:
    """Where the live value lacks something that is wanted. Extra keys are no difference; extra list items are."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        parts: list[tuple[Any, Any, Any]] = [(key, value, live.get(key)) for key, value in wanted.items()]
    elif isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        parts = list(zip(range(len(live)), wanted, live, strict=True))
    else:  # Servers leave out empty values.
        return None if wanted == live or wanted is None or (live is None and not wanted) else at
    for key, one, other in parts:
        if (found := first_difference(one, other, (*at, key))) is not None:
            return found
    return None


def projection(live: Any, manifest: Any) -> Any:
    """The live values of the keys that the manifest has. Lists are taken whole."""
    if not isinstance(live, dict) or not isinstance(manifest, dict):
        return live
    return {key: projection(live.get(key), value) for key, value in manifest.items()}


def without_status(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if key != "status"}


def same_content(one: Json, other: Json) -> bool:
    """Whether two states of an object differ in nothing but status and the server's bookkeeping."""

    def content(obj: Json) -> Json:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
        return without_status(obj) | {"metadata": metadata}

    return content(one) == content(other)


def overlay(live: Any, wanted: Any) -> Any:
    """The live value with the wanted one written over it. Nothing that only the live one has is removed."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return live | {
            key: overlay(live.get(key), value) for key, value in wanted.items() if value is not None
        }
    if not (
        isinstance(live, list)
        and isinstance(wanted, list)
        and all(isinstance(x, dict) for x in live + wanted)
    ):
        return wanted
    result = list(live)
    for item in wanted:
        if not any(first_difference(item, each) is None for each in result):
            named = [
                i for i, each in enumerate(result) if "name" in item and each.get("name") == item["name"]
            ]
            if named:
                result[named[0]] = overlay(result[named[0]], item)
            else:
                result.append(item)
    return result


def spell(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
