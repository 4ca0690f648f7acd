"""Pure: the sets of fields in managedFields, as flat sets of paths that can be joined and subtracted."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from muster.api.meta import Json

# Each step is spelled as in fieldsV1: `f:name` in a map, `k:{...}` in a keyed list, and `v:...` in a set.
FieldPath = tuple[str, ...]


def field_path(*keys: str | int) -> FieldPath:
    return tuple(f"f:{key}" for key in keys)


def fields_of(entries: Iterable[Json]) -> set[FieldPath]:
    """The fields that any of these managedFields entries owns."""
    return {path for entry in entries for path in _members(entry.get("fieldsV1") or {}, ())}


def as_tree(paths: Iterable[FieldPath]) -> Json:
    """The paths in the fieldsV1 format."""
    tree: Json = {}
    members = set(paths)
    for path in members:
        node = tree
        for depth, step in enumerate(path):
            if path[:depth] in members:
                node["."] = {}
            node = node.setdefault(step, {})
    return tree


def is_within(path: FieldPath, roots: Iterable[FieldPath]) -> bool:
    return any(path[: len(root)] == root for root in roots)


def has_field(value: Any, path: FieldPath) -> bool:
    if not path:
        return value is not None
    step, rest = path[0], path[1:]
    if step.startswith("f:"):
        return isinstance(value, dict) and has_field(value.get(step[2:]), rest)
    key = msgspec.json.decode(step[2:])
    return isinstance(value, list) and any(has_key(item, key) and has_field(item, rest) for item in value)


def has_key(item: Any, key: Any) -> bool:
    """Whether a list item has this key. A manifest can leave out a part of the key that has a default."""
    if not isinstance(item, dict) or not isinstance(key, dict):
        return bool(item == key)
    given = {"protocol": "TCP"} | {name: value for name, value in item.items() if value is not None}
    return bool(key.keys() & item.keys()) and all(
        given.get(name, value) == value for name, value in key.items()
    )


def _members(tree: Json, at: FieldPath) -> Iterator[FieldPath]:
    for step, children in tree.items():
        if step == ".":
            yield at
        elif children:
            yield from _members(children, (*at, step))
        else:
            yield (*at, step)
