"""Pure: picks the highest of some tags within a version range, written as for helm or npm."""

import re
from collections.abc import Iterable
from contextlib import suppress

from semantic_version import NpmSpec, Version

from muster.errors import MusterError


def is_range(text: str) -> bool:
    return bool(re.match(r"[<>=~^*]|v?\d+(\.\d+)?\.[xX*]|\S+ - ", text)) or "||" in text


def highest(tags: Iterable[str], wanted: str) -> str | None:
    """A pre-release counts only if the range names one. A tag may start with v, and have _ for + as in a registry."""
    cleaned = re.sub(r"([<>=~^])\s+", r"\1", " ".join(wanted.replace(",", " ").split()))
    try:
        allowed = NpmSpec(re.sub(r"(?<![\w.-])v(?=\d)", "", cleaned) or "*")
    except (ValueError, AttributeError):
        raise MusterError(
            f"{wanted!r} is not a version range; write it like 1.x or '>=1.2.0 <2.0.0'"
        ) from None
    found = []
    for tag in tags:
        with suppress(ValueError):
            version = Version(tag.removeprefix("v").replace("_", "+"))
            if allowed.match(version):
                found.append((version.truncate("prerelease"), tag))
    return max(found)[1] if found else None
