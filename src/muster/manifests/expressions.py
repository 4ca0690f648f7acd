"""Expressions over a live object that can be evaluated in Python or emitted as CEL.

With them, one table of health checks serves both Muster's agent and OCM's.
"""

import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from muster.api.meta import Json

_CEL_TYPES = {int: "int", str: "string", list: "list"}


@dataclass(frozen=True, slots=True)
class Expression:
    evaluate: Callable[[Json], Any]
    cel: str

    def field(self, path: str, default: "Operand", *, checked: type | None = None) -> "Expression":
        """A value of the wrong type counts as absent. CEL tests the type only where it is `checked`."""
        keys, otherwise = path.split("."), as_expression(default)

        def evaluate(obj: Json) -> Any:
            value, fallback = self.evaluate(obj), otherwise.evaluate(obj)
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            return value if type(value) is type(fallback) else fallback

        cel = f"{self.cel}{''.join(f'.?{key}' for key in keys)}.orValue({otherwise.cel})"
        if checked:
            cel = f"([{cel}].filter(v, type(v) == {_CEL_TYPES[checked]}) + [{otherwise.cel}])[0]"
        return Expression(evaluate, cel)

    def first(self, test: Callable[["Expression"], "Expression"]) -> "Expression":
        """The first map in a list that passes the test, or an empty one."""
        passes = test(_ITEM)
        return Expression(
            lambda obj: next(
                (
                    item
                    for item in self.evaluate(obj)
                    if isinstance(item, dict) and passes.evaluate(obj | {_ITEM_KEY: item})
                ),
                {},
            ),
            f"({self.cel}.filter(x, type(x) == map && {passes.cel}) + [dyn({{}})])[0]",
        )

    def any(self, test: Callable[["Expression"], "Expression"]) -> "Expression":
        found, passes = self.first(test), test(_ITEM)
        return Expression(
            lambda obj: bool(found.evaluate(obj)), f"{self.cel}.exists(x, type(x) == map && {passes.cel})"
        )

    def lookup_in(self, table: Mapping[str, str]) -> "Expression":
        """The table's entry for this value, or an empty string."""
        return Expression(
            lambda obj: table.get(self.evaluate(obj), ""),
            f"dyn({json.dumps(table)})[?{self.cel}].orValue('')",
        )

    def in_parentheses(self) -> "Expression":
        """A reason to put after a message, or nothing if there is none."""
        return Expression(
            lambda obj: (text := self.evaluate(obj)) and f" ({text[:80]})",
            f"[{self.cel}].map(r, r == '' ? '' : ' (' + r + ')')[0]",
        )

    def text(self) -> "Expression":
        return Expression(lambda obj: str(self.evaluate(obj)), f"string({self.cel})")

    def equals(self, other: "Operand") -> "Expression":
        return self._binary("==", operator.eq, other)

    def is_one_of(self, *values: str) -> "Expression":
        return Expression(lambda obj: self.evaluate(obj) in values, f"({self.cel} in {json.dumps(values)})")

    def __lt__(self, other: "Operand") -> "Expression":
        return self._binary("<", operator.lt, other)

    def __add__(self, other: "Operand") -> "Expression":
        return self._binary("+", operator.add, other)

    def __radd__(self, other: str) -> "Expression":
        return as_expression(other) + self

    def __sub__(self, other: "Operand") -> "Expression":
        return self._binary("-", operator.sub, other)

    def __and__(self, other: "Expression") -> "Expression":
        return self._binary("&&", operator.and_, other)

    def __or__(self, other: "Expression") -> "Expression":
        return self._binary("||", operator.or_, other)

    def __invert__(self) -> "Expression":
        return Expression(lambda obj: not self.evaluate(obj), f"(!{self.cel})")

    def _binary(self, sign: str, operation: Callable[[Any, Any], Any], other: "Operand") -> "Expression":
        right = as_expression(other)
        return Expression(
            lambda obj: operation(self.evaluate(obj), right.evaluate(obj)), f"({self.cel} {sign} {right.cel})"
        )


Operand = Expression | str | int | bool | list[Any]

OBJECT = Expression(lambda obj: obj, "object")
# A list's item travels with the object while it is tested, so that a test can read both.
_ITEM_KEY = "$item"
_ITEM = Expression(lambda obj: obj[_ITEM_KEY], "x")


def as_expression(value: Operand) -> Expression:
    if isinstance(value, Expression):
        return value
    return Expression(lambda _: value, f"'{value}'" if isinstance(value, str) else json.dumps(value))


def annotation(key: str) -> Expression:
    return _metadata_entry("annotations", key)


def label(key: str) -> Expression:
    return _metadata_entry("labels", key)


def _metadata_entry(section: str, key: str) -> Expression:
    return Expression(
        lambda obj: ((obj.get("metadata") or {}).get(section) or {}).get(key, ""),
        f"object.metadata.?{section}[?'{key}'].orValue('')",
    )


def choice(*cases: tuple[Expression, Operand], otherwise: Operand) -> Expression:
    """The value of the first case whose test is true."""
    options, last = [(test, as_expression(value)) for test, value in cases], as_expression(otherwise)
    return Expression(
        lambda obj: next((value for test, value in options if test.evaluate(obj)), last).evaluate(obj),
        f"({''.join(f'{test.cel} ? {value.cel} : ' for test, value in options)}{last.cel})",
    )
