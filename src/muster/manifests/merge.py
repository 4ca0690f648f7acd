"""Pure: merges a manifest into a live object on the client, for changes that server-side apply cannot make.

It needs no schema: managedFields shows which lists have keys, which values are atomic, and who wrote what.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from muster.api.meta import Json
from muster.manifests.compare import without_status
from muster.manifests.exclusive_fields import PROBES, displaced_keys, displaces_item
from muster.manifests.field_sets import as_tree, has_key
from muster.manifests.kinds import group_kind, is_custom
from muster.manifests.ownership import Ownership

# Many writers share these, and admission adds entries that nobody owns. They are never taken as a whole.
_SHARED_MAPS = ("labels", "annotations")
_SHARED_LISTS = ("finalizers", "ownerReferences")
_REMOVED: Any = object()


@dataclass(frozen=True, slots=True)
class _Owners:
    """Who owns one value, as fieldsV1 subtrees. None means that they own nothing in it."""

    ours: Json | None
    controllers: Json | None
    people: Json | None
    built_in: bool

    def child(self, step: str) -> "_Owners":
        ours, controllers, people = ((tree or {}).get(step) for tree in self._trees)
        return _Owners(ours, controllers, people, self.built_in)

    @property
    def _trees(self) -> tuple[Json | None, ...]:
        return self.ours, self.controllers, self.people

    @property
    def steps(self) -> list[str]:
        return sorted({step for tree in self._trees for step in tree or () if step != "."})

    @property
    def atomic(self) -> bool:
        return {} in self._trees and not self.steps


def merged(live: Json, manifest: Json, ownership: Ownership) -> Json:
    """The live object with the manifest's values, and without the fields of ours that the manifest has dropped."""
    owners = _Owners(
        as_tree(ownership.ours),
        as_tree(ownership.controllers),
        as_tree(ownership.people - ownership.ours),
        built_in=not is_custom(group_kind(manifest)[0]),
    )
    result = _merge_map("", without_status(live), without_status(manifest), owners)
    return result | ({"status": live["status"]} if "status" in live else {})


def without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    if isinstance(value, dict):
        return {key: without_nulls(child) for key, child in value.items() if child is not None}
    return value


def _merge(name: str, live: Any, desired: Any, owners: _Owners) -> Any:
    if isinstance(live, dict) and isinstance(desired, dict) and (name in _SHARED_MAPS or not owners.atomic):
        return _merge_map(name, live, desired, owners)
    if isinstance(live, list) and isinstance(desired, list) and (name in _SHARED_LISTS or owners.steps):
        return _merge_list(name, live, desired, owners)
    return without_nulls(desired) if owners.built_in else desired  # A custom resource can store a null.


def _merge_map(name: str, live: Json, desired: Json, owners: _Owners) -> Json:
    displaced = displaced_keys(name, live, desired) if owners.built_in else set()
    result = {}
    for key in live | desired:
        child = owners.child(f"f:{key}")
        if desired.get(key) is not None:
            result[key] = _merge(key, live.get(key), desired[key], child)
        elif key in displaced or key not in live:
            continue
        elif key in desired and child.controllers is None and key not in _SHARED_MAPS + _SHARED_LISTS:
            continue  # An explicit null.
        elif (rest := _remainder(key, live[key], child)) is not _REMOVED:
            result[key] = rest
    return result


def _remainder(name: str, live: Any, owners: _Owners) -> Any:
    """What is left of a value that the manifest does not name."""
    if owners.ours is None:
        return live
    if name in PROBES and owners.controllers is None:  # A timeout that was set by hand is invalid on its own.
        return _REMOVED
    if owners.controllers is None and owners.people is None and name not in _SHARED_MAPS + _SHARED_LISTS:
        return _REMOVED
    if owners.atomic or not isinstance(live, dict | list):
        return live
    return _merge(name, live, type(live)(), owners)


def _merge_list(name: str, live: list[Any], desired: list[Any], owners: _Owners) -> list[Any]:
    keys = {step: msgspec.json.decode(step[2:]) for step in owners.steps if step.startswith(("k:", "v:"))}
    key_names = {key_name for key in keys.values() if isinstance(key, dict) for key_name in key}
    result = [without_nulls(item) if owners.built_in else item for item in desired]
    unpaired = list(range(len(desired)))
    inserts: dict[int, list[Any]] = {}  # Others' items, by the desired item that they follow.
    previous = -1
    for item in live:
        step = next((step for step, key in keys.items() if has_key(item, key)), "")
        child, key = owners.child(step), item
        if isinstance(item, dict) and key_names:
            key = {key_name: item[key_name] for key_name in key_names if key_name in item}
        matches = [index for index in range(len(desired)) if has_key(desired[index], key)]
        if (index := next((index for index in matches if index in unpaired), None)) is not None:
            unpaired.remove(index)
            result[index], previous = _merge(name, item, desired[index], child), index
        elif not (matches or _is_dropped(child) or (owners.built_in and displaces_item(name, item, desired))):
            inserts.setdefault(previous, []).append(item)
    ordered = inserts.get(-1, [])
    for index, item in enumerate(result):
        ordered += [item, *inserts.get(index, [])]
    return ordered


def _is_dropped(item: _Owners) -> bool:
    """A list item belongs to whoever added it, and not to those who changed a field in it."""

    def added(tree: Json | None) -> bool:
        return tree is not None and (not tree or "." in tree)

    return added(item.ours) and not added(item.controllers)
