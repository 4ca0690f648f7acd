"""Kubernetes' quantity library."""

import math
from dataclasses import dataclass
from fractions import Fraction

from muster.formats import quantity
from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import Library, parse_check


@dataclass(frozen=True, slots=True)
class Quantity:
    amount: Fraction

    def is_integer(self) -> bool:
        return self.amount.denominator == 1 and -(2**63) <= self.amount < 2**63

    def as_integer(self) -> int:
        if not self.is_integer():
            raise EvaluationError("the quantity is not a whole number that fits in 64 bits")
        return self.amount.numerator

    def as_float(self) -> float:
        try:
            return float(self.amount)
        except OverflowError:
            return math.inf * self.sign()

    def sign(self) -> int:
        return (self.amount > 0) - (self.amount < 0)


def _parse(text: str) -> Quantity:
    # Only the JSON form of a quantity may have spaces around it.
    if text != text.strip():
        raise EvaluationError("a quantity cannot start or end with a space")
    try:
        return Quantity(quantity.parse(text))
    except quantity.QuantityError as error:
        raise EvaluationError(str(error)) from None


LIBRARY: Library = {
    "quantity(string) Quantity": _parse,
    "isQuantity(string) bool": parse_check(_parse),
    "sign(Quantity) int": Quantity.sign,
    "Quantity.sign() int": Quantity.sign,
    "Quantity.isInteger() bool": Quantity.is_integer,
    "Quantity.asInteger() int": Quantity.as_integer,
    "Quantity.asApproximateFloat() double": Quantity.as_float,
    "Quantity.add(Quantity) Quantity": lambda left, right: Quantity(left.amount + right.amount),
    "Quantity.add(int) Quantity": lambda left, right: Quantity(left.amount + right),
    "Quantity.sub(Quantity) Quantity": lambda left, right: Quantity(left.amount - right.amount),
    "Quantity.sub(int) Quantity": lambda left, right: Quantity(left.amount - right),
    "Quantity.isLessThan(Quantity) bool": lambda left, right: left.amount < right.amount,
    "Quantity.isGreaterThan(Quantity) bool": lambda left, right: left.amount > right.amount,
    "Quantity.compareTo(Quantity) int": lambda left, right: Quantity(left.amount - right.amount).sign(),
}
