r"""JSONPath in kubectl's dialect, without the braces: `.status.conditions[?(@.type=="Ready")].status`.

Steps are `.key`, `['key']`, `.*`, `..`, `[1]`, `[start:end:step]`, `[*]`, unions such as `[0,2]`, and
filters with one comparison. A dot inside a key is escaped, even in quotes: `.labels.example\.com/tier`.

As in kubectl, a missing key matches nothing, while an index out of range, an index or filter on something
other than a list, and a comparison across types are errors. Wildcards visit keys in sorted order.
"""

import functools
import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from muster.errors import MusterError

Location = tuple[str | int, ...]

MAX_LENGTH = 1024
# Unions and `..` multiply their matches, so a short path could otherwise run for hours.
MAX_VISITS = 200_000

_KEY = re.compile(r"\.((?:\\.|[^\\\s.,\[\]$@{}])*+)")
_QUOTED = r"""(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')"""
_FILTER = re.compile(rf"""\[\?\(((?:{_QUOTED}|[^"')])*+)\)\]""")
_COMPARISON = re.compile(rf"""((?:{_QUOTED}|[^"'!<>=])++)([!<>=]++)(.+)""", re.DOTALL)
_BRACKETS = re.compile(r"\[([^\]]*+)\]")
_SLICE = re.compile(r"(-?[0-9]+)?(?:(:)(-?[0-9]+)?(?::(-?[0-9]+)?)?)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TYPE_NAMES = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "a list",
    dict: "a map",
}


class JsonPathError(MusterError):
    """A path that is malformed, or that does not fit the object."""


class _Match(NamedTuple):
    location: Location
    value: Any


class _Evaluation:
    """One run of a path. It counts the values that it visits, to enforce the limit."""

    def __init__(self) -> None:
        self._visits = 0

    def run(self, steps: Sequence["_Step"], matches: list[_Match]) -> list[_Match]:
        for step in steps:
            self.visit(len(matches))
            matches = list(step(matches, self))
        return matches

    def child(self, parent: _Match, key: str | int) -> _Match:
        self.visit(1)
        return _Match((*parent.location, key), parent.value[key])

    def children(self, parent: _Match) -> list[_Match]:
        if isinstance(parent.value, dict):
            return [self.child(parent, key) for key in sorted(parent.value)]
        if isinstance(parent.value, list):
            return [self.child(parent, index) for index in range(len(parent.value))]
        return []

    def visit(self, count: int) -> None:
        self._visits += count
        if self._visits > MAX_VISITS:
            raise JsonPathError(f"the path visits more than the limit of {MAX_VISITS:,} values")


_Step = Callable[[list[_Match], _Evaluation], Iterator[_Match]]


@dataclass(frozen=True, slots=True)
class JsonPath:
    text: str
    _steps: tuple[_Step, ...]

    def find(self, obj: Any) -> list[Any]:
        """The matching values, not copied. A null that is present matches. Raises JsonPathError."""
        return [match.value for match in _Evaluation().run(self._steps, [_Match((), obj)])]

    def locate(self, obj: Any) -> list[Location]:
        """The keys and indexes that lead to each value of `find`."""
        return [match.location for match in _Evaluation().run(self._steps, [_Match((), obj)])]


@functools.lru_cache(maxsize=1024)
def compile_path(text: str) -> JsonPath:
    """Parses a path. Raises JsonPathError."""
    if len(text) > MAX_LENGTH:
        raise JsonPathError(f"the path is longer than the limit of {MAX_LENGTH} characters")
    if not text.strip():
        raise JsonPathError("the path is empty")
    return JsonPath(text, _parse(text))


def _parse(text: str) -> tuple[_Step, ...]:
    steps: list[_Step] = []
    offset = 0
    while offset < len(text):
        if text[offset] in " $@":
            offset += 1
        elif text.startswith("..", offset):
            if steps and steps[-1] is _descend:
                raise JsonPathError("`..` cannot follow `..`")
            steps.append(_descend)
            # In `..name` the second dot also starts the key.
            offset += 1 if re.match(r"[\w*]", text[offset + 2 :]) else 2
        elif match := _KEY.match(text, offset):
            key = re.sub(r"\\(.)", r"\1", match[1])
            steps.append(_wildcard if match[1] == "*" else functools.partial(_key, key))
            offset = match.end()
        elif text.startswith("[?", offset):
            if not (match := _FILTER.match(text, offset)):
                raise JsonPathError("a filter is not closed; write it like [?(@.type=='Ready')]")
            steps.append(_parse_filter(match[1]))
            offset = match.end()
        elif match := _BRACKETS.match(text, offset):
            branches = [_parse_subscript(part.strip()) for part in match[1].split(",")]
            steps.extend(branches[0] if len(branches) == 1 else [functools.partial(_union, branches)])
            offset = match.end()
        elif text[offset] in "{}":
            raise JsonPathError("write the path without braces")
        elif text[offset] == "[":
            raise JsonPathError("a [ is not closed")
        else:
            raise JsonPathError(
                f"unexpected {json.dumps(text[offset : offset + 20])}; start keys with a dot and quote text"
            )
    return tuple(steps)


def _parse_subscript(text: str) -> tuple[_Step, ...]:
    if re.fullmatch(r"'[^']*'", text):
        return _parse("." + text[1:-1])
    if not (match := _SLICE.fullmatch(":" if text == "*" else text)):
        raise JsonPathError(f"invalid index [{text}]; write a number, a range, * or a key in single quotes")
    start, stride = int(match[1] or 0), int(match[4] or 1)
    if stride <= 0:
        raise JsonPathError(f"the step in [{text}] must be positive")
    if match[2]:
        return (functools.partial(_slice, start, int(match[3]) if match[3] else None, stride),)
    return (functools.partial(_index, start),)


def _parse_filter(text: str) -> _Step:
    if re.search(r"&&|\|\|", re.sub(_QUOTED, "", text)):
        raise JsonPathError("a filter takes one comparison; && and || are not supported")
    if not (match := _COMPARISON.fullmatch(text)):
        return functools.partial(_filter, functools.partial(_exists, _parse(text)))
    if match[2] not in _OPERATORS:
        raise JsonPathError(f"unknown operator {match[2]}; use one of {' '.join(_OPERATORS)}")
    test = functools.partial(_compare, _parse_operand(match[1]), match[2], _parse_operand(match[3]))
    return functools.partial(_filter, test)


def _parse_operand(text: str) -> tuple[_Step, ...]:
    text = text.strip()
    value: Any
    if re.fullmatch(_QUOTED, text):
        # Rewrite it as a JSON string, whichever quotes it has.
        body = re.sub(r'\\.|"', lambda token: {'"': '\\"', "\\'": "'"}.get(token[0], token[0]), text[1:-1])
        try:
            value = json.loads(f'"{body}"', strict=False)
        except ValueError:
            raise JsonPathError(f"invalid escape in {text}") from None
    elif text in ("true", "false"):
        value = text == "true"
    elif _NUMBER.fullmatch(text):
        value = float(text) if "." in text else int(text)
    else:
        return _parse(text)
    return (lambda matches, evaluation: iter([_Match((), value)]),)


def _key(key: str, matches: list[_Match], evaluation: _Evaluation) -> Iterator[_Match]:
    return (
        evaluation.child(match, key)
        for match in matches
        if isinstance(match.value, dict) and key in match.value
    )


def _wildcard(matches: list[_Match], evaluation: _Evaluation) -> Iterator[_Match]:
    for match in matches:
        yield from evaluation.children(match)


def _descend(matches: list[_Match], evaluation: _Evaluation) -> Iterator[_Match]:
    pending = matches[::-1]
    while pending:
        match = pending.pop()
        if match.value and isinstance(match.value, dict | list | str):
            yield match
            pending.extend(reversed(evaluation.children(match)))


def _union(
    branches: list[tuple[_Step, ...]], matches: list[_Match], evaluation: _Evaluation
) -> Iterator[_Match]:
    for branch in branches:
        yield from evaluation.run(branch, matches)


def _lists(matches: list[_Match]) -> Iterator[tuple[_Match, int]]:
    for match in matches:
        if isinstance(match.value, list):
            yield match, len(match.value)
        elif match.value is not None:
            raise JsonPathError(f"{_describe_location(match)} is {_type_name(match.value)}, not a list")


def _index(index: int, matches: list[_Match], evaluation: _Evaluation) -> Iterator[_Match]:
    for match, length in _lists(matches):
        if not -length <= index < length:
            raise JsonPathError(
                f"index {index} is out of range: {_describe_location(match)} has length {length}"
            )
        yield evaluation.child(match, index % length)


def _slice(
    start: int, end: int | None, stride: int, matches: list[_Match], evaluation: _Evaluation
) -> Iterator[_Match]:
    for match, length in _lists(matches):
        first = start + length if start < 0 else start
        last = length if end is None else end + length if end < 0 else end
        if first != last and not 0 <= first < last <= length:
            raise JsonPathError(
                f"slice {first}:{last} is out of range: {_describe_location(match)} has length {length}"
            )
        for index in range(first, last, stride):
            yield evaluation.child(match, index)


def _filter(
    test: Callable[[_Match, _Evaluation], bool], matches: list[_Match], evaluation: _Evaluation
) -> Iterator[_Match]:
    for match, _ in _lists(matches):
        yield from (item for item in evaluation.children(match) if test(item, evaluation))


def _exists(steps: Sequence[_Step], item: _Match, evaluation: _Evaluation) -> bool:
    return bool(evaluation.run(steps, [item]))


def _compare(
    left: Sequence[_Step], symbol: str, right: Sequence[_Step], item: _Match, evaluation: _Evaluation
) -> bool:
    values = []
    for steps in (left, right):
        found = evaluation.run(steps, [item])
        if not found:
            return False
        if len(found) > 1:
            raise JsonPathError("each side of a comparison must match one value")
        values.append(found[0].value)
    left_value, right_value = values
    comparable = (str, int, float, bool) if symbol in ("==", "!=") else (str, int, float)
    if type(left_value) is not type(right_value) or type(left_value) not in comparable:
        raise JsonPathError(
            f"cannot compare {_type_name(left_value)} {symbol} {_type_name(right_value)} at {_describe_location(item)}"
        )
    if isinstance(left_value, str):
        evaluation.visit(len(left_value) // 10_000)
    return bool(_OPERATORS[symbol](left_value, right_value))


def _describe_location(match: _Match) -> str:
    return (
        "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in match.location) or "the object"
    )


def _type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), type(value).__name__)
