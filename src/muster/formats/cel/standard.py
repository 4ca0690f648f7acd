"""CEL's standard operators, conversions and optional values."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import (
    ABSENT,
    NUMBERS,
    Duration,
    Frame,
    Library,
    Metered,
    Optional,
    Type,
    checked_int,
    checked_uint,
    comparable,
    equal,
    no_overload,
    short_repr,
    to_key,
    type_name,
)

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DOUBLE = re.compile(
    r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf(?:inity)?)|nan", re.IGNORECASE | re.ASCII
)
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


def _ordering(symbol: str, test: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        if not comparable(left, right):
            raise no_overload(symbol, left, right)
        return test(left, right)

    return compare


def quotient(left: int, right: int) -> int:
    """Rounds toward zero, where Python's // rounds down."""
    if right == 0:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _concatenate(frame: Frame, left: list[Any], right: list[Any]) -> list[Any]:
    frame.charge(len(left) + len(right))
    return left + right


def _in_map(frame: Frame, key: Any, entries: dict[Any, Any]) -> bool:
    return type(key) in (str, bool, *NUMBERS) and to_key(frame, key) in entries


def _to_integer(value: str | float) -> int:
    if isinstance(value, str) and _INTEGER.fullmatch(value):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value)
    raise EvaluationError(f"cannot convert {short_repr(value)} to an integer")


def _double(text: str) -> float:
    if not _DOUBLE.fullmatch(text):
        raise EvaluationError(f"cannot convert {short_repr(text)} to a double")
    return float(text)


def _bool(text: str) -> bool:
    if text not in _BOOLEANS:
        raise EvaluationError(f"cannot convert {short_repr(text)} to a bool")
    return _BOOLEANS[text]


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("the bytes are not valid UTF-8") from None


def _double_text(value: float) -> str:
    """The fewest digits that identify the number, with an exponent where Go would use one."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    number = Decimal(repr(value)).normalize()
    exponent = number.adjusted()
    return f"{number:f}" if -4 <= exponent < 6 else f"{number.scaleb(-exponent):f}e{exponent:+03}"


def _value(optional: Optional) -> Any:
    if not optional.present:
        raise EvaluationError("the optional has no value")
    return optional.value


def _non_zero(value: Any) -> Optional:
    return Optional(True, value) if value and value != Duration(0) else ABSENT


def _integer_arithmetic(name: str, checked: Callable[[int], int]) -> Library:
    return {
        f"_+_({name}, {name}) {name}": lambda left, right: checked(left + right),
        f"_-_({name}, {name}) {name}": lambda left, right: checked(left - right),
        f"_*_({name}, {name}) {name}": lambda left, right: checked(left * right),
        f"_/_({name}, {name}) {name}": lambda left, right: checked(quotient(left, right)),
        f"_%_({name}, {name}) {name}": lambda left, right: checked(left - right * quotient(left, right)),
        f"{name}(int) {name}": checked,
        f"{name}(uint) {name}": checked,
        f"{name}(double) {name}": lambda value: checked(_to_integer(value)),
        f"{name}(string) {name}": lambda value: checked(_to_integer(value)),
        f"double({name}) double": float,
        f"string({name}) string": lambda value: str(int(value)),
    }


LIBRARY: Library = {
    **_integer_arithmetic("int", checked_int),
    **_integer_arithmetic("uint", checked_uint),
    "_+_(double, double) double": operator.add,
    "_-_(double, double) double": operator.sub,
    "_*_(double, double) double": operator.mul,
    "_/_(double, double) double": _divide_doubles,
    "-_(int) int": lambda value: checked_int(-value),
    "-_(double) double": operator.neg,
    "!_(bool) bool": operator.not_,
    "_+_(string, string) string": operator.add,
    "_+_(bytes, bytes) bytes": operator.add,
    "_+_(list, list) list": Metered(_concatenate),
    "_<_(dyn, dyn) bool": _ordering("<", operator.lt),
    "_<=_(dyn, dyn) bool": _ordering("<=", operator.le),
    "_>_(dyn, dyn) bool": _ordering(">", operator.gt),
    "_>=_(dyn, dyn) bool": _ordering(">=", operator.ge),
    "@in(dyn, list) bool": Metered(
        lambda frame, value, items: any(equal(frame, value, item) for item in items)
    ),
    "@in(dyn, map) bool": Metered(_in_map),
    **{f"size({name}) int": len for name in ("string", "bytes", "list", "map")},
    **{f"{name}.size() int": len for name in ("string", "bytes", "list", "map")},
    **{
        f"{name}({name}) {name}": lambda value: value for name in ("double", "string", "bytes", "bool", "dyn")
    },
    "double(string) double": _double,
    "bool(string) bool": _bool,
    "bytes(string) bytes": lambda text: text.encode(errors="replace"),
    "string(bool) string": lambda value: "true" if value else "false",
    "string(double) string": _double_text,
    "string(bytes) string": _decode,
    "type(dyn) type": lambda value: Type(type_name(value)),
    "string.contains(string) bool": operator.contains,
    "string.startsWith(string) bool": str.startswith,
    "string.endsWith(string) bool": str.endswith,
    "optional.of(T) optional_type": lambda value: Optional(True, value),
    "optional.ofNonZeroValue(T) optional_type": _non_zero,
    "optional.none() optional_type": lambda: ABSENT,
    "optional_type.hasValue() bool": lambda optional: optional.present,
    "optional_type.value() T": _value,
    "list.first() optional_type": lambda items: Optional(True, items[0]) if items else ABSENT,
    "list.last() optional_type": lambda items: Optional(True, items[-1]) if items else ABSENT,
}
