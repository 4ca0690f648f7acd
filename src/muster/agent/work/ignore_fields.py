"""Finds the fields that `ignoreFields` names, and gives them their live values before an apply.

Applying the live value, instead of leaving the field out, keeps a field that only the agent owns from
being removed, and lets every other field still be repaired.
"""

import contextlib
import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from muster.agent.work.jq_paths import IgnoreFieldError, has_child, jq_paths, quoted
from muster.api.meta import Json
from muster.api.work import IgnoreField
from muster.formats.jsonpath import JsonPathError, Location, compile_path

_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_ABSENT: Any = object()


async def ignored_paths(manifest: Json, entry: IgnoreField) -> list[Location]:
    """The fields of the manifest that the entry names, each once. Naming an absent field is no error."""
    found: list[Location] = []
    for text in entry.json_paths:
        # OCM skips a JSONPath that fails, and works written for it may rely on that.
        with contextlib.suppress(JsonPathError):
            found += compile_path(text).locate(manifest)
    for pointer in entry.json_pointers:
        found += _follow_pointer(manifest, pointer)
    if entry.jq_path_expressions:
        found += await jq_paths(manifest, entry.jq_path_expressions)
    return list(dict.fromkeys(found))


def with_live_values(manifest: Json, live: Json, paths: Iterable[Location]) -> Json:
    """A copy of the manifest in which each path has its live value, or is removed if it has none.

    List items with a `name` are paired with live items by name, and others by position.
    """
    result = copy.deepcopy(manifest)
    _copy_live_values(result, live, list(_without_identity(manifest, paths)))
    return result


def _without_identity(manifest: Json, paths: Iterable[Location]) -> Iterator[Location]:
    for path in paths:
        if path in ((), ("metadata",)):
            # Taken field by field, which also keeps out what the server adds, such as managedFields.
            fields = manifest.get("metadata", {}) if path else manifest
            yield from _without_identity(manifest, [(*path, key) for key in fields])
        elif path not in _IDENTITY:
            yield path


def _copy_live_values(target: Any, live: Any, paths: list[Location]) -> None:
    tails: dict[Any, list[Location]] = {}
    for path in paths:
        if has_child(target, path[0]):
            tails.setdefault(path[0], []).append(path[1:])
    if not tails:
        return
    if isinstance(target, list):
        live = _pair_items(target, live if isinstance(live, list) else [])
    # Backwards, so that removing a list item does not move those still to come.
    for key in sorted(tails, reverse=True):
        value = live.get(key, _ABSENT) if isinstance(live, dict) else _ABSENT
        if () not in tails[key]:
            # A list item that is new, such as an added container, is applied in full, like a new object.
            if value is not _ABSENT or not isinstance(target, list):
                _copy_live_values(target[key], value, tails[key])
        elif value is _ABSENT:
            del target[key]
        else:
            target[key] = copy.deepcopy(value)


def _pair_items(desired: list[Any], live: list[Any]) -> dict[int, Any]:
    """The live counterpart of each desired item that has one, by the desired item's index."""
    named = dict(zip(_names(live), live, strict=True))
    paired = {}
    for index, name in enumerate(_names(desired)):
        if name is not None:
            paired[index] = named.get(name, _ABSENT)
        elif index < len(live):
            paired[index] = live[index]
    return paired


def _names(items: list[Any]) -> Iterator[tuple[str, int] | None]:
    """Each item's name, numbered because names can repeat, as those of volumeMounts do."""
    seen: Counter[str] = Counter()
    for item in items:
        if isinstance(item, dict) and isinstance(name := item.get("name"), str):
            seen[name] += 1
            yield name, seen[name]
        else:
            yield None


def _follow_pointer(manifest: Json, pointer: str) -> list[Location]:
    if not pointer.startswith("/") or re.search("~(?![01])", pointer):
        raise IgnoreFieldError(
            f"JSON pointer {quoted(pointer)}: it must start with /, and write / in a key as ~1 and ~ as ~0"
        )
    value: Any = manifest
    path: list[str | int] = []
    for token in pointer.split("/")[1:]:
        key: str | int = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, list):
            if not re.fullmatch("-|0|[1-9][0-9]{0,17}", token):
                raise IgnoreFieldError(f"JSON pointer {quoted(pointer)}: {quoted(token)} is not a list index")
            key = len(value) if token == "-" else int(token)
        if not has_child(value, key):
            return []
        value = value[key]
        path.append(key)
    return [tuple(path)]
