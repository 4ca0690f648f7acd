"""Pure: how two sets of manifests differ, field by field, as text."""

import difflib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from muster.api.meta import Json
from muster.formats import yaml
from muster.manifests.identity import identity, title
from muster.manifests.secrets import MASK, masked
from muster.works.layout import as_stored

_ABSENT = object()


def changes(old: Sequence[Json], new: Sequence[Json], *, show_secrets: bool = False) -> tuple[str, ...]:
    """Only what differs is shown, so clusters whose other values differ still have equal changes."""
    before, after = ({identity(each): as_stored(each) for each in side} for side in (old, new))
    shown: Callable[[Json], Json] = (lambda value: value) if show_secrets else masked
    lines: list[str] = []
    for which in sorted(before.keys() | after.keys(), key=lambda which: which[1:]):
        if which not in after:
            lines.append(f"- {title(which)}")
        elif which not in before:
            lines.append(f"+ {title(which)}")
            lines += [f"    + {line}" for line in yaml.dump(shown(after[which])).splitlines()]
        elif found := list(
            _fields("", before[which], after[which], shown(before[which]), shown(after[which]))
        ):
            lines += [f"~ {title(which)}", *(f"    {line}" for line in found)]
    return tuple(lines)


def _fields(path: str, old: Any, new: Any, old_shown: Any, new_shown: Any) -> Iterator[str]:
    """Compares the real values, and prints the shown ones."""
    sides = old, new, old_shown, new_shown
    if all(isinstance(each, dict) for each in sides):
        for key in sorted(old.keys() | new.keys()):
            step = f".{key}" if key.isidentifier() else f"[{json.dumps(key)}]"
            yield from _fields((path + step).removeprefix("."), *(each.get(key, _ABSENT) for each in sides))
    elif all(isinstance(each, list) for each in sides) and (places := _pairs(old, new)):
        for label, at, to in places:
            items = (
                _ABSENT if i is None else side[i] for side, i in zip(sides, (at, to, at, to), strict=True)
            )
            yield from _fields(f"{path}[{label}]", *items)
    elif old == new and isinstance(old, bool) == isinstance(new, bool):
        return
    elif old is _ABSENT or new is _ABSENT:
        yield f"+ {path}: {_spell(new_shown)}" if old is _ABSENT else f"- {path}: {_spell(old_shown)}"
    elif old_shown == new_shown == MASK:
        yield f"~ {path}: changed {MASK}"
    elif all(isinstance(each, str) and "\n" in each.rstrip("\n") for each in (old_shown, new_shown)):
        yield f"~ {path}:"
        hunks = list(difflib.unified_diff(old_shown.split("\n"), new_shown.split("\n"), lineterm="", n=0))
        yield from (f"    {line}" for line in hunks[2:])
    else:
        yield f"~ {path}: {_spell(old_shown)} -> {_spell(new_shown)}"


def _pairs(old: list[Any], new: list[Any]) -> list[tuple[object, int | None, int | None]]:
    """Which items are each other's versions: by name where all have one and keep their order, else by place."""
    before, after = (
        {x["name"]: at for at, x in enumerate(side) if isinstance(x, dict) and isinstance(x.get("name"), str)}
        for side in (old, new)
    )
    in_order = [name for name in before if name in after] == [name for name in after if name in before]
    if (len(before), len(after)) == (len(old), len(new)) and in_order:
        return [(name, before.get(name), after.get(name)) for name in before | after]
    return [(at, at, at) for at in range(len(old))] if len(old) == len(new) else []


def _spell(value: Any) -> str:
    return MASK if value == MASK else json.dumps(value, ensure_ascii=False, sort_keys=True)
