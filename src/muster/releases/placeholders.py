"""Pure: placeholders such as $(muster.label.replicas | int), and their values on a cluster."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from muster.api.cluster import ManagedCluster
from muster.errors import MusterError

MARK = "$(muster."
Values = Mapping[str, str | int | float | bool]  # By the text between a placeholder's brackets.

_PLACEHOLDER = re.compile(r"(\$?)\$\((muster\.[^()]*)\)")
_FORM = re.compile(
    r"muster\.(?:cluster|(?P<source>label|claim)\.(?P<key>[^\s|]+))"
    r"(?:\s*\|\s*default\s(?P<default>[^|]*))?(?:\s*\|\s*(?P<type>int|number|bool))?\s*"
)
_TYPES: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "int": (r"[-+]?[0-9]{1,18}", "a whole number", int),
    "number": (r"[-+]?[0-9]{1,18}(\.[0-9]{1,18})?", "a number", float),
    "bool": ("true|false", "true or false", "true".__eq__),
}


@dataclass(frozen=True)
class _Placeholder:
    source: str | None
    key: str
    default: str | None
    type: str | None

    def typed(self, text: str) -> Any:
        if self.type is None:
            return text
        pattern, name, convert = _TYPES[self.type]
        if not re.fullmatch(pattern, text):
            raise MusterError(f"its {self.source or 'name'} {self.key} is {text[:80]!r}, which is not {name}")
        return convert(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Placeholder:
    if not (form := _FORM.fullmatch(text)):
        raise MusterError(
            f"$({text[:80]}) is not a placeholder; write muster.cluster, muster.label.KEY or muster.claim.NAME,"
            " then perhaps | default VALUE, then | int, | number or | bool"
        )
    default = form["default"] and form["default"].strip()
    if default is not None and form["type"] and not re.fullmatch(_TYPES[form["type"]][0], default):
        raise MusterError(f"$({text[:80]}): the default {default[:80]!r} is not {_TYPES[form['type']][1]}")
    return _Placeholder(form["source"], form["key"] or "", default, form["type"])


def placeholders_in(value: Any) -> Iterator[str]:
    """Raises at one that is malformed."""
    if isinstance(value, dict) and (key := next((key for key in value if MARK in key), None)):
        raise MusterError(f"a key cannot have a placeholder, as {key[:80]} does; use a patch")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from placeholders_in(each)
    elif isinstance(value, str) and MARK in value:
        if MARK in _PLACEHOLDER.sub(" ", value):
            raise MusterError(f"a placeholder that starts with {MARK} is not closed, or holds a bracket")
        for found in _PLACEHOLDER.finditer(value):
            if found[1]:
                continue
            if _parse(found[2]).type and found[0] != value:
                raise MusterError(f"{found[0]} has a type, so it must be a field's whole value")
            yield found[2]


def value_of(text: str, cluster: ManagedCluster) -> Any:
    wanted = _parse(text)
    if wanted.source == "label":
        found = cluster.metadata.labels.get(wanted.key, wanted.default)
    elif wanted.source == "claim":
        found = next((x.value for x in cluster.status.cluster_claims if x.name == wanted.key), wanted.default)
    else:
        found = cluster.name
    if found is None:
        raise MusterError(f"it has no {wanted.source} {wanted.key}")
    return wanted.typed(found)


def filled(value: Any, values: Values) -> Any:
    """A value is put in once, and is never read for placeholders itself."""
    if isinstance(value, dict):
        return {key: filled(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, values) for each in value]
    if not isinstance(value, str) or MARK not in value:
        return value
    if (whole := _PLACEHOLDER.fullmatch(value)) and not whole[1]:
        return values[whole[2]]
    return _PLACEHOLDER.sub(lambda found: found[0][1:] if found[1] else str(values[found[2]]), value)
