"""What an unquoted YAML scalar means to kubectl, whose rules are close to YAML 1.1 but are not PyYAML's."""

import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
# The digit counts keep int() cheap; anything longer does not fit in 64 bits.
_INTEGERS = (
    (re.compile(r"([-+]?)([1-9][0-9]{0,19}|0)"), 10),
    (re.compile(r"([-+]?)0[oO]?0*([0-7]{1,22})"), 8),
    (re.compile(r"([-+]?)0[xX]0*([0-9a-fA-F]{1,16})"), 16),
    (re.compile(r"([-+]?)0[bB]0*([01]{1,64})"), 2),
    (re.compile(r"0b([-+])0*([01]{1,64})"), 2),
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_INT64 = range(-(2**63), 2**63)


def resolve(text: str) -> Scalar:
    """The typed value of a plain scalar. Dates and base-60 numbers stay strings."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or (text[0] == "." and _STRAY_UNDERSCORE.search(text)):
        return text
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if match := pattern.fullmatch(digits):
            number = int(match[1] + match[2], base)
            if -(2**63) <= number < 2**64:
                return number
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return real
    return text


def as_json_number(number: int | float) -> int | float:
    """A finite number as the API server receives it: an int if it is whole and fits in 64 bits."""
    if isinstance(number, int):
        return number if number in _INT64 else float(number)
    if number.is_integer() and (whole := int(Decimal(repr(number)))) in _INT64:
        return whole
    return number


def as_key(value: str | int | float | bool) -> str:
    """The JSON key for a YAML key: `on` gives "true" and `0x10` gives "16"."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return _float_key(value) if isinstance(value, float) else str(value)


def _float_key(value: float) -> str:
    """kubectl rounds such a key to 32 bits, then prints the fewest digits that identify it."""
    if math.isnan(value):
        return ".nan"
    single = _to_float32(value)
    if math.isinf(single):
        return ".inf" if single > 0 else "-.inf"
    text = next(text for places in range(9) if _to_float32(float(text := f"{single:.{places}e}")) == single)
    return format(Decimal(text), "f") if -4 <= int(text.partition("e")[2]) < 6 else text


def _to_float32(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
