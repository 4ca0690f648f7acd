"""CEL's strings extension."""

import math
import re
from decimal import Decimal
from typing import Any

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.times import duration_text, timestamp_text
from muster.formats.cel.values import (
    NUMBERS,
    STEP_COST,
    Duration,
    Frame,
    Library,
    Metered,
    Timestamp,
    Type,
    UInt,
    from_key,
    no_overload,
    short_repr,
    type_name,
)

_MAX_PRECISION = 100
_CLAUSE = re.compile(r"%(?:\.([0-9]{1,9}))?(.?)", re.DOTALL)
_ESCAPES = str.maketrans(dict(zip('\a\b\f\n\r\t\v\\"', ("\\" + name for name in 'abfnrtv\\"'), strict=True)))
_CLAUSE_COST = 4 * STEP_COST


def _position(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvaluationError(f"index out of range: {index}")
    return index


def _substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else _position(text, end)
    if _position(text, start) > end:
        raise EvaluationError(f"the substring starts at {start}, after its end at {end}")
    return text[start:end]


def _last_index(text: str, part: str, start: int | None = None) -> int:
    if start is not None:
        text = text[: _position(text, start) + len(part)]
    # rfind is quadratic at worst; find is not.
    found = text[::-1].find(part[::-1])
    return -1 if found < 0 else len(text) - found - len(part)


def _replace(frame: Frame, text: str, old: str, new: str, limit: int = -1) -> str:
    count = text.count(old) if limit < 0 else min(limit, text.count(old))
    frame.charge_text(count * len(new))
    return text.replace(old, new, count)


def _split(frame: Frame, text: str, separator: str, limit: int = -1) -> list[str]:
    count = text.count(separator) + 1 if separator else len(text)
    count = count if limit < 0 else min(limit, count)
    frame.charge(count)
    if count == 0:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


def _join(frame: Frame, items: list[Any], separator: str = "") -> str:
    frame.charge(len(items))
    for item in items:
        if type(item) is not str:
            raise no_overload("join", item)
    frame.charge_text(sum(map(len, items)) + len(separator) * len(items))
    return separator.join(items)


def _quote(frame: Frame, text: str) -> str:
    frame.charge(len(text))
    return f'"{text.translate(_ESCAPES)}"'


def _format(frame: Frame, template: str, arguments: list[Any]) -> str:
    used = 0

    def fill(clause: re.Match[str]) -> str:
        nonlocal used
        frame.charge(_CLAUSE_COST)
        if clause[0] == "%%":
            return "%"
        if used == len(arguments):
            raise EvaluationError("format has more clauses than arguments")
        used += 1
        text = _clause(frame, clause[2], int(clause[1] or 6), arguments[used - 1])
        frame.charge_text(len(text))
        return text

    return _CLAUSE.sub(fill, template)


def _clause(frame: Frame, verb: str, precision: int, value: Any) -> str:
    kind = type(value)
    if verb == "s" or (verb == "d" and kind in NUMBERS):
        return _display(frame, value)
    if verb in ("f", "e") and kind in NUMBERS:
        if precision > _MAX_PRECISION:
            raise EvaluationError(f"format's precision is past the limit of {_MAX_PRECISION}")
        return f"{value:.{precision}{verb}}" if math.isfinite(value) else _display(frame, value)
    if (verb in ("b", "o", "x", "X") and kind in (int, UInt)) or (verb == "b" and kind is bool):
        return format(int(value), verb)
    if verb in ("x", "X") and kind in (str, bytes):
        digits: str = (value.encode(errors="replace") if kind is str else value).hex()
        return digits.upper() if verb == "X" else digits
    raise EvaluationError(
        f"format cannot apply {short_repr('%' + verb)} to a value of type {type_name(value)}"
    )


def _display(frame: Frame, value: Any) -> str:
    match value:
        case None:
            text = "null"
        case bool():
            text = "true" if value else "false"
        case str() | int():
            text = str(value)
        case float() if math.isfinite(value):
            text = f"{Decimal(repr(value)).normalize():f}"
        case float():
            text = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case bytes():
            text = value.decode(errors="replace")
        case Type():
            text = value.name
        case Duration():
            text = duration_text(value)
        case Timestamp():
            text = timestamp_text(value)
        case list():
            text = f"[{', '.join(_display(frame, item) for item in value)}]"
        case dict():
            pairs = sorted(
                (_display(frame, from_key(key)), _display(frame, item)) for key, item in value.items()
            )
            text = "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
        case _:
            raise EvaluationError(f"format cannot print a value of type {type_name(value)}")
    frame.charge(_CLAUSE_COST)
    frame.charge_text(len(text))
    return text


LIBRARY: Library = {
    "string.charAt(int) string": lambda text, index: text[_position(text, index) : index + 1],
    "string.indexOf(string) int": str.find,
    "string.indexOf(string, int) int": lambda text, part, start: text.find(part, _position(text, start)),
    "string.lastIndexOf(string) int": _last_index,
    "string.lastIndexOf(string, int) int": _last_index,
    # The methods of bytes change ASCII letters only.
    "string.lowerAscii() string": lambda text: text.encode(errors="replace").lower().decode(),
    "string.upperAscii() string": lambda text: text.encode(errors="replace").upper().decode(),
    "string.replace(string, string) string": Metered(_replace),
    "string.replace(string, string, int) string": Metered(_replace),
    "string.split(string) list<string>": Metered(_split),
    "string.split(string, int) list<string>": Metered(_split),
    "string.substring(int) string": _substring,
    "string.substring(int, int) string": _substring,
    "string.trim() string": str.strip,
    "string.reverse() string": lambda text: text[::-1],
    "string.format(list<dyn>) string": Metered(_format),
    "list<string>.join() string": Metered(_join),
    "list<string>.join(string) string": Metered(_join),
    "strings.quote(string) string": Metered(_quote),
}
