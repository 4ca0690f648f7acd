"""Kubernetes' format library: `format.dns1123Label().validate(name)` is absent if the name is valid."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

from muster.formats.cel.network import parse_url
from muster.formats.cel.times import parse_timestamp
from muster.formats.cel.values import ABSENT, Library, Optional, parse_check

_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


@dataclass(frozen=True, slots=True)
class Format:
    test: Callable[[str], bool]
    expected: str

    def validate(self, text: str) -> Optional:
        return ABSENT if self.test(text) else Optional(True, [f"must be {self.expected}"])

    def as_prefix(self) -> "Format":
        """The format of a `generateName`, which may end in a dash."""
        return Format(
            lambda text: self.test(re.sub(r"(?<=.)-\Z", "a", text)), f"the start of {self.expected}"
        )


def _pattern(pattern: str, longest: int) -> Callable[[str], bool]:
    return lambda text: len(text) <= longest and bool(re.fullmatch(pattern, text))


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and bool(re.fullmatch("[A-Za-z0-9+/]++={0,2}", text))


_is_timestamp = parse_check(parse_timestamp)
_NAMES = {
    "dns1123Label": Format(_pattern(_LABEL, 63), "a DNS label: up to 63 of a-z, 0-9 and inner dashes"),
    "dns1123Subdomain": Format(_pattern(_SUBDOMAIN, 253), "a lower-case DNS name of up to 253 characters"),
    "dns1035Label": Format(_pattern(f"(?=[a-z]){_LABEL}", 63), "a DNS label that starts with a letter"),
}
_FORMATS = {
    **_NAMES,
    **{f"{name}Prefix": full.as_prefix() for name, full in _NAMES.items()},
    "qualifiedName": Format(
        _pattern(f"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_WORD}", 317), "a label key, such as example.com/tier"
    ),
    "labelValue": Format(
        _pattern(f"(?:{_WORD})?", 63), "a label value: up to 63 letters, digits and inner -_."
    ),
    "uri": Format(parse_check(parse_url), "an absolute URL or an absolute path"),
    "uuid": Format(_pattern("(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", 36), "a UUID"),
    "byte": Format(_is_base64, "base64"),
    "date": Format(lambda text: _is_timestamp(f"{text}T00:00:00Z"), "a date, such as 2025-01-31"),
    "datetime": Format(lambda text: _is_timestamp(text.upper()), "a time, such as 2025-01-31T12:00:00Z"),
}

LIBRARY: Library = {
    **{f"format.{name}() Format": functools.partial(_FORMATS.get, name) for name in _FORMATS},
    "format.named(string) optional_type<Format>": lambda name: Optional(name in _FORMATS, _FORMATS.get(name)),
    "Format.validate(string) optional_type<list<string>>": Format.validate,
}
