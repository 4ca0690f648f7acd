"""CEL's values as Python objects, and the state of one evaluation.

JSON values are used as they are. The types that JSON lacks are classes here or in the library that owns them.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from muster.formats.cel.errors import CostError, EvaluationError

ScoreLookup = Callable[[str], Sequence[Mapping[str, Any]] | None]
Library = dict[str, Any]
"""Implementations by signature, such as `string.find(string) string` or `isIP(string) bool`."""

# A unit of cost is about 100 ns, so the limit for one expression is about a tenth of a second.
STEP_COST = 5
CHECKPOINT_COST = 10_000
CHARACTERS_PER_UNIT = 10


@dataclass(slots=True)
class Frame:
    """The state of one evaluation: its variables and the cost that it may still spend."""

    variables: dict[str, Any]
    scores: ScoreLookup | None
    remaining: int
    cost_error_message: str
    patterns: dict[str, Any] = field(default_factory=dict)
    """The regular expressions that this evaluation has already been charged for compiling."""
    checkpoint: Callable[[], None] | None = None
    next_check: int = 0
    """When less than this remains, the checkpoint is called. It is never negative."""

    def charge(self, cost: int) -> None:
        """Deducts the cost of work, before the work is done."""
        self.remaining -= cost
        if self.remaining < self.next_check:
            if self.remaining < 0:
                raise CostError(self.cost_error_message)
            self.next_check = max(self.remaining - CHECKPOINT_COST, 0)
            if self.checkpoint:
                self.checkpoint()

    def charge_text(self, length: int) -> None:
        self.charge(length // CHARACTERS_PER_UNIT)


@dataclass(frozen=True, slots=True)
class Metered:
    """A function that takes the frame first, to charge for work beyond reading its string arguments."""

    function: Callable[..., Any]


class UInt(int):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Type:
    name: str


@dataclass(frozen=True, slots=True)
class Optional:
    present: bool
    value: Any = None


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    nanoseconds: int


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    nanoseconds: int


class BoolKey(Enum):
    """A boolean as a map key, where Python would take True for 1."""

    FALSE = False
    TRUE = True


ABSENT = Optional(False)
NUMBERS = (int, UInt, float)
TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Type: "type",
    Optional: "optional_type",
    Duration: "google.protobuf.Duration",
    Timestamp: "google.protobuf.Timestamp",
}
_ORDERED = (bool, str, bytes, Duration, Timestamp)


def type_name(value: Any) -> str:
    return TYPE_NAMES.get(type(value)) or type(value).__name__


def no_overload(function: str, *arguments: Any) -> EvaluationError:
    return EvaluationError(
        f"no such overload: {function.strip('_@')}({', '.join(map(type_name, arguments))})"
    )


def short_repr(value: Any) -> str:
    """A scalar, truncated for an error message."""
    if isinstance(value, str):
        return json.dumps(value if len(value) <= 60 else value[:60] + "...")
    return json.dumps(value)


def to_key(frame: Frame, value: Any) -> Any:
    if type(value) is bool:
        return BoolKey(value)
    if type(value) is str:
        frame.charge_text(len(value))
        return value
    if type(value) in NUMBERS:
        return value
    raise EvaluationError(f"a map key cannot be of type {type_name(value)}")


def from_key(key: Any) -> Any:
    return key.value if type(key) is BoolKey else key


def equal(frame: Frame, left: Any, right: Any) -> bool:
    """CEL's ==. It charges as it recurses: a value with shared parts can be far larger than the memory it takes."""
    frame.charge(STEP_COST)
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and left == right
    if kind is list:
        return len(left) == len(right) and all(equal(frame, *pair) for pair in zip(left, right, strict=True))
    if kind is dict:
        frame.charge(len(left))
        frame.charge_text(sum(len(key) for key in left if type(key) is str))
        return len(left) == len(right) and all(
            key in right and equal(frame, value, right[key]) for key, value in left.items()
        )
    if kind is Optional:
        return left.present == right.present and equal(frame, left.value, right.value)
    if kind is str or kind is bytes:
        frame.charge_text(min(len(left), len(right)))
    return bool(left == right)


def comparable(left: Any, right: Any) -> bool:
    kind = type(left)
    return type(right) in NUMBERS if kind in NUMBERS else kind is type(right) and kind in _ORDERED


def checked_int(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise EvaluationError("integer overflow")
    return int(number)


def checked_uint(number: int) -> UInt:
    if not 0 <= number < 2**64:
        raise EvaluationError("unsigned integer overflow")
    return UInt(number)


def parse_check(parse: Callable[..., Any]) -> Callable[..., bool]:
    """Makes a function such as `isURL` from the corresponding parser."""

    def test(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except EvaluationError:
            return False
        return True

    return test
