"""Kubernetes' semantic version library."""

import re
from dataclasses import dataclass

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import Library, parse_check, short_repr

_MAX_LENGTH = 256
_NUMBER = "(0|[1-9][0-9]{0,17})"
_PARTS = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PARTS}))?(?:\+{_PARTS})?")
_LOOSE = re.compile(r"v?([0-9]++)(?:\.([0-9]++)(?:\.([0-9]++)([-+].*)?)?)?")


@dataclass(frozen=True, slots=True, order=True)
class Semver:
    """The fields are in order of precedence. Build metadata has none, and is dropped."""

    major: int
    minor: int
    patch: int
    released: bool
    prerelease: tuple[tuple[bool, int | str], ...]
    """Each identifier, preceded by whether it is alphanumeric, because numeric ones sort first."""


def _parse(text: str, normalize: bool = False) -> Semver:
    if normalize and (loose := _LOOSE.fullmatch(text)):
        *numbers, suffix = loose.groups("")
        text = ".".join(number.lstrip("0") or "0" for number in numbers) + suffix
    match = _VERSION.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    parts = match[4].split(".") if match and match[4] else []
    if not match or any(re.fullmatch("0[0-9]+", part) for part in parts):
        raise EvaluationError(
            f"{short_repr(text)} is not a semantic version; write it like 1.31.0, without a v"
        )
    prerelease = tuple((False, int(part)) if part.isdigit() else (True, part) for part in parts)
    return Semver(int(match[1]), int(match[2]), int(match[3]), not parts, prerelease)


LIBRARY: Library = {
    "semver(string) Semver": _parse,
    "semver(string, bool) Semver": _parse,
    "isSemver(string) bool": parse_check(_parse),
    "isSemver(string, bool) bool": parse_check(_parse),
    "Semver.major() int": lambda version: version.major,
    "Semver.minor() int": lambda version: version.minor,
    "Semver.patch() int": lambda version: version.patch,
    "Semver.isLessThan(Semver) bool": lambda left, right: left < right,
    "Semver.isGreaterThan(Semver) bool": lambda left, right: left > right,
    "Semver.compareTo(Semver) int": lambda left, right: (left > right) - (left < right),
}
