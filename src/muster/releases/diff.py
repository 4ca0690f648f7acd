"""Pure: how two states of an object differ, field by field, as text."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from muster.api.meta import Json
from muster.formats import yaml
from muster.manifests.secrets import MASK, masked

_ABSENT = object()


def changed_fields(old: Json, new: Json, *, show_secrets: bool) -> list[str]:
    """The lines have no context, so clusters whose other values differ get equal lines."""
    shown = (old, new) if show_secrets else (masked(old), masked(new))
    return list(_diff_values("", old, new, *shown))


def new_fields(manifest: Json, *, show_secrets: bool) -> list[str]:
    return [f"+ {line}" for line in yaml.dump(manifest if show_secrets else masked(manifest)).splitlines()]


def _diff_values(path: str, old: Any, new: Any, old_shown: Any, new_shown: Any) -> Iterator[str]:
    """Compares the real values, but prints the masked ones."""
    sides = old, new, old_shown, new_shown
    if all(isinstance(side, dict) for side in sides):
        for key in sorted(old.keys() | new.keys()):
            step = f".{key}" if key.isidentifier() else f"[{json.dumps(key)}]"
            yield from _diff_values(
                (path + step).removeprefix("."), *(side.get(key, _ABSENT) for side in sides)
            )
    elif all(isinstance(side, list) for side in sides) and (pairs := _match_items(old, new)):
        for label, old_index, new_index in pairs:
            indexes = zip(sides, (old_index, new_index) * 2, strict=True)
            items = (_ABSENT if index is None else side[index] for side, index in indexes)
            yield from _diff_values(f"{path}[{label}]", *items)
    elif old == new and isinstance(old, bool) == isinstance(new, bool):
        return
    elif old is _ABSENT or new is _ABSENT:
        yield f"+ {path}: {_format(new_shown)}" if old is _ABSENT else f"- {path}: {_format(old_shown)}"
    elif old_shown == new_shown == MASK:
        yield f"~ {path}: changed {MASK}"
    elif all(isinstance(side, str) and "\n" in side.rstrip("\n") for side in (old_shown, new_shown)):
        yield f"~ {path}:"
        hunks = list(difflib.unified_diff(old_shown.split("\n"), new_shown.split("\n"), lineterm="", n=0))
        yield from (f"    {line}" for line in hunks[2:])
    else:
        yield f"~ {path}: {_format(old_shown)} -> {_format(new_shown)}"


def _match_items(old: list[Any], new: list[Any]) -> list[tuple[object, int | None, int | None]]:
    """Matches old list items to new ones: by name if all have one and keep their order, or else by index."""
    before, after = (
        {
            item["name"]: index
            for index, item in enumerate(side)
            if isinstance(item, dict) and isinstance(item.get("name"), str)
        }
        for side in (old, new)
    )
    in_order = [name for name in before if name in after] == [name for name in after if name in before]
    if (len(before), len(after)) == (len(old), len(new)) and in_order:
        return [(name, before.get(name), after.get(name)) for name in before | after]
    return [(index, index, index) for index in range(len(old))] if len(old) == len(new) else []


def _format(value: Any) -> str:
    return MASK if value == MASK else json.dumps(value, ensure_ascii=False, sort_keys=True)
