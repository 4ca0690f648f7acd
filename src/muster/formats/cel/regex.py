"""Regular expressions, on RE2: it has Go's syntax, and never backtracks."""

import functools
from typing import Any

import re2  # type: ignore[import-untyped]

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import Frame, Library, Metered, short_repr

MAX_PATTERN_LENGTH = 2048
_MAX_MEMORY = 512 * 1024
_SEARCH_COST = 50
_COMPILE_COST = 500
# A Unicode class, or a range that ignores case, is expanded when the pattern is parsed.
_CLASS_COST = 4000
# Rejecting a pattern as too large takes longest of all.
_REJECTION_COST = 50_000


@functools.lru_cache(maxsize=64)
def _compile(pattern: str) -> Any:
    """The compiled pattern, or why there is none."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        return f"it is longer than the limit of {MAX_PATTERN_LENGTH} characters"
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MAX_MEMORY, False, True
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0]
        return (cause.decode(errors="replace") if isinstance(cause, bytes) else cause).partition(":")[0]


def _compile_charged(frame: Frame, pattern: str) -> Any:
    # Each evaluation is charged once, cached or not, so that its result never depends on what ran before.
    if pattern not in frame.patterns:
        classes = pattern.lower().count("\\p") + (pattern.count("-") if "(?" in pattern else 0)
        frame.charge(_COMPILE_COST + 10 * len(pattern) + _CLASS_COST * classes)
        compiled = frame.patterns[pattern] = _compile(pattern)
        frame.charge(_REJECTION_COST if isinstance(compiled, str) else 5 * compiled.programsize)
    compiled = frame.patterns[pattern]
    if isinstance(compiled, str):
        raise EvaluationError(f"invalid regular expression {short_repr(pattern)}: {compiled}")
    return compiled


def _search(frame: Frame, compiled: Any, data: bytes, start: int = 0) -> Any:
    # At worst, every instruction runs for every byte.
    frame.charge(_SEARCH_COST + (len(data) - start) * compiled.programsize // 20)
    return compiled.search(data, start)


def _matches(frame: Frame, text: str, pattern: str) -> bool:
    return _search(frame, _compile_charged(frame, pattern), text.encode(errors="replace")) is not None


def _find_all(frame: Frame, text: str, pattern: str, limit: int = -1) -> list[str]:
    compiled, data = _compile_charged(frame, pattern), text.encode(errors="replace")
    found: list[str] = []
    offset, last_end = 0, -1
    while len(found) != limit and offset <= len(data) and (match := _search(frame, compiled, data, offset)):
        start, end = match.span()
        # As in Go, an empty match that touches the previous one does not count.
        if end != last_end:
            found.append(data[start:end].decode(errors="replace"))
        offset = last_end = end
        if start == end:
            offset += 1
            while offset < len(data) and data[offset] & 0xC0 == 0x80:
                offset += 1
    return found


MATCHES: Library = {
    "string.matches(string) bool": Metered(_matches),
    "matches(string, string) bool": Metered(_matches),
}
LIBRARY: Library = {
    "string.find(string) string": Metered(
        lambda frame, text, pattern: "".join(_find_all(frame, text, pattern, 1))
    ),
    "string.findAll(string) list<string>": Metered(_find_all),
    "string.findAll(string, int) list<string>": Metered(_find_all),
}
