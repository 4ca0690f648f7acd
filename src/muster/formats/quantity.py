"""Kubernetes resource quantities, such as `100m`, `1.5Gi` and `12e6`, in exact arithmetic."""

import json
import math
import re
from collections.abc import Iterable
from enum import Enum, auto
from fractions import Fraction

from muster.errors import MusterError

# Far past any real resource, and small enough that 1e999999999 from a cluster costs nothing.
MAX_EXPONENT = 1000
MAX_LENGTH = 256

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_NANO = 10**9
_QUANTITY = re.compile(r"([-+]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE])|[eE]([-+]?[0-9]+))?")


class QuantityError(MusterError):
    """A value that is not a Kubernetes quantity."""


class _Notation(Enum):
    DECIMAL = auto()
    BINARY = auto()
    EXPONENT = auto()


def parse(value: str | int | float) -> Fraction:
    """The amount as Kubernetes stores it: rounded away from zero to 1n, and at most 2^63-1 if binary."""
    return _parse(value)[0]


def canonical(value: str | int | float) -> str:
    """The shortest spelling in the value's own notation: `1.5Gi` gives `1536Mi`, and `0.5` gives `500m`."""
    return _format(*_parse(value))


def total(values: Iterable[str | int]) -> str:
    """The canonical sum, in the notation of its first term that is not zero."""
    result, notation = Fraction(0), _Notation.DECIMAL
    for value in values:
        amount, term_notation = _parse(value)
        if not result:
            notation = term_notation
        result += amount
    return _format(result, notation)


def _parse(value: object) -> tuple[Fraction, _Notation]:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise QuantityError(f"a quantity must be a string or a number, not {type(value).__name__}")
    if (isinstance(value, int) and abs(value) >= 10**MAX_LENGTH) or len(text := str(value)) > MAX_LENGTH:
        raise QuantityError(f"a quantity is longer than the limit of {MAX_LENGTH} characters")
    match = _QUANTITY.fullmatch(text.strip())
    if not match or not (match[2] or match[3]):
        raise QuantityError(f"{json.dumps(text)} is not a quantity; write it like 2, 500m or 1.5Gi")
    sign, whole, decimals, suffix, exponent = match.groups("")
    amount = Fraction(int(whole + decimals), 10 ** len(decimals))
    if exponent:
        if abs(int(exponent)) > MAX_EXPONENT:
            raise QuantityError(f"the exponent of {json.dumps(text)} is past the limit of {MAX_EXPONENT}")
        amount, notation = amount * Fraction(10) ** int(exponent), _Notation.EXPONENT
    elif suffix in _DECIMAL:
        amount, notation = amount * Fraction(10) ** _DECIMAL[suffix], _Notation.DECIMAL
    else:
        amount = min(amount * 1024 ** _BINARY.index(suffix), Fraction(2**63 - 1))
        notation = _Notation.DECIMAL if 0 < amount < 1 else _Notation.BINARY
    amount = Fraction(math.ceil(amount * _NANO), _NANO)
    return -amount if sign == "-" else amount, notation


def _format(amount: Fraction, notation: _Notation) -> str:
    if not amount:
        return "0"
    if notation is _Notation.BINARY and amount.denominator == 1 and abs(amount) >= 1024:
        number, power = amount.numerator, 0
        while number % 1024 == 0 and power < len(_BINARY) - 1:
            number, power = number // 1024, power + 1
        return f"{number}{_BINARY[power]}"
    number, exponent = int(amount * _NANO), -9
    while number % 1000 == 0:
        number, exponent = number // 1000, exponent + 3
    # Past E there is no suffix. Kubernetes then prints the digits alone, which changes the value.
    if exponent and (notation is _Notation.EXPONENT or exponent not in _DECIMAL_SUFFIXES):
        return f"{number}e{exponent}"
    return f"{number}{_DECIMAL_SUFFIXES[exponent]}"
