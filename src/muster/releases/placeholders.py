"""Pure: placeholders such as $(muster.label.replicas | int), and their values on a cluster."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from muster.api.cluster import ManagedCluster
from muster.errors import MusterError

PLACEHOLDER_PREFIX = "$(muster."
PlaceholderValues = Mapping[str, str | int | float | bool]  # By the text between a placeholder's parentheses.

_PLACEHOLDER = re.compile(r"(\$?)\$\((muster\.[^()]*)\)")
_SYNTAX = re.compile(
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

    def convert(self, text: str) -> Any:
        if self.type is None:
            return text
        pattern, name, to_type = _TYPES[self.type]
        if not re.fullmatch(pattern, text):
            raise MusterError(f"its {self.source or 'name'} {self.key} is {text[:80]!r}, which is not {name}")
        return to_type(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Placeholder:
    if not (parts := _SYNTAX.fullmatch(text)):
        raise MusterError(
            f"$({text[:80]}) is not a placeholder; write muster.cluster, muster.label.KEY or muster.claim.NAME,"
            " then optionally | default VALUE, then | int, | number or | bool"
        )
    default = parts["default"] and parts["default"].strip()
    if default is not None and parts["type"] and not re.fullmatch(_TYPES[parts["type"]][0], default):
        raise MusterError(f"$({text[:80]}): the default {default[:80]!r} is not {_TYPES[parts['type']][1]}")
    return _Placeholder(parts["source"], parts["key"] or "", default, parts["type"])


def placeholders_in(value: Any) -> Iterator[str]:
    """The text of each placeholder anywhere in a JSON value. Raises for a malformed one."""
    if isinstance(value, dict) and (key := next((key for key in value if PLACEHOLDER_PREFIX in key), None)):
        raise MusterError(f"a key cannot have a placeholder, as {key[:80]} does; use a patch")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from placeholders_in(item)
    elif isinstance(value, str) and PLACEHOLDER_PREFIX in value:
        if PLACEHOLDER_PREFIX in _PLACEHOLDER.sub(" ", value):
            raise MusterError(
                f"a placeholder that starts with {PLACEHOLDER_PREFIX} is not closed, or contains a parenthesis"
            )
        for found in _PLACEHOLDER.finditer(value):
            if found[1]:  # Escaped with a second $.
                continue
            if _parse(found[2]).type and found[0] != value:
                raise MusterError(f"{found[0]} has a type, so it must be a field's whole value")
            yield found[2]


def placeholder_value(text: str, cluster: ManagedCluster) -> Any:
    placeholder = _parse(text)
    if placeholder.source == "label":
        found = cluster.metadata.labels.get(placeholder.key, placeholder.default)
    elif placeholder.source == "claim":
        claims = (claim.value for claim in cluster.status.cluster_claims if claim.name == placeholder.key)
        found = next(claims, placeholder.default)
    else:
        found = cluster.name
    if found is None:
        raise MusterError(f"it has no {placeholder.source} {placeholder.key}")
    return placeholder.convert(found)


def substitute(value: Any, values: PlaceholderValues) -> Any:
    """Replaces the placeholders in a JSON value. Inserted text is never searched for placeholders itself."""
    if isinstance(value, dict):
        return {key: substitute(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, values) for item in value]
    if not isinstance(value, str) or PLACEHOLDER_PREFIX not in value:
        return value
    if (whole := _PLACEHOLDER.fullmatch(value)) and not whole[1]:
        return values[whole[2]]
    return substitute_text(value, values)


def placeholders_in_text(text: str) -> list[str]:
    """For text that is not a JSON value yet, such as a `--set` option, so a type does not need the whole of it."""
    found = [match[2] for match in _PLACEHOLDER.finditer(text) if not match[1]]
    for placeholder in found:
        _parse(placeholder)
    return found


def substitute_text(text: str, values: PlaceholderValues, quote: Callable[[str], str] = str) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        value = values[found[2]]
        return quote(str(value).lower() if isinstance(value, bool) else str(value))

    return _PLACEHOLDER.sub(replacement, text)
