"""Expressions over a live object that exist both as Python and as CEL, so that one table serves both agents."""

import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from muster.api.meta import Json

_CEL_TYPES = {int: "int", str: "string", list: "list"}


@dataclass(frozen=True, slots=True)
class Term:
    of: Callable[[Json], Any]
    cel: str

    def field(self, path: str, default: "Value", *, checked: type | None = None) -> "Term":
        """A value of the wrong type counts as absent. CEL tests the type only where it is `checked`."""
        keys, otherwise = path.split("."), term(default)

        def of(obj: Json) -> Any:
            value, fallback = self.of(obj), otherwise.of(obj)
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            return value if type(value) is type(fallback) else fallback

        cel = f"{self.cel}{''.join(f'.?{key}' for key in keys)}.orValue({otherwise.cel})"
        if checked:
            cel = f"([{cel}].filter(v, type(v) == {_CEL_TYPES[checked]}) + [{otherwise.cel}])[0]"
        return Term(of, cel)

    def first(self, test: Callable[["Term"], "Term"]) -> "Term":
        """The first map in a list that passes the test, or an empty one."""
        passes = test(Term(lambda item: item, "x"))
        return Term(
            lambda obj: next((x for x in self.of(obj) if isinstance(x, dict) and passes.of(x)), {}),
            f"({self.cel}.filter(x, type(x) == map && {passes.cel}) + [dyn({{}})])[0]",
        )

    def any(self, test: Callable[["Term"], "Term"]) -> "Term":
        found, passes = self.first(test), test(Term(lambda item: item, "x"))
        return Term(lambda obj: bool(found.of(obj)), f"{self.cel}.exists(x, type(x) == map && {passes.cel})")

    def looked_up(self, table: Mapping[str, str]) -> "Term":
        """Empty if the table lacks it."""
        return Term(
            lambda obj: table.get(self.of(obj), ""), f"dyn({json.dumps(table)})[?{self.cel}].orValue('')"
        )

    def bracketed(self) -> "Term":
        """A reason to put after a message, or nothing if there is none."""
        return Term(
            lambda obj: (text := self.of(obj)) and f" ({text[:80]})",
            f"[{self.cel}].map(r, r == '' ? '' : ' (' + r + ')')[0]",
        )

    def text(self) -> "Term":
        return Term(lambda obj: str(self.of(obj)), f"string({self.cel})")

    def equals(self, other: "Value") -> "Term":
        return self._with("==", operator.eq, other)

    def __lt__(self, other: "Value") -> "Term":
        return self._with("<", operator.lt, other)

    def __add__(self, other: "Value") -> "Term":
        return self._with("+", operator.add, other)

    def __radd__(self, other: str) -> "Term":
        return term(other) + self

    def __sub__(self, other: "Value") -> "Term":
        return self._with("-", operator.sub, other)

    def __and__(self, other: "Term") -> "Term":
        return self._with("&&", operator.and_, other)

    def __or__(self, other: "Term") -> "Term":
        return self._with("||", operator.or_, other)

    def __invert__(self) -> "Term":
        return Term(lambda obj: not self.of(obj), f"(!{self.cel})")

    def _with(self, sign: str, operation: Callable[[Any, Any], Any], other: "Value") -> "Term":
        right = term(other)
        return Term(lambda obj: operation(self.of(obj), right.of(obj)), f"({self.cel} {sign} {right.cel})")


Value = Term | str | int | bool | list[Any]

OBJECT = Term(lambda obj: obj, "object")


def term(value: Value) -> Term:
    if isinstance(value, Term):
        return value
    return Term(lambda _: value, f"'{value}'" if isinstance(value, str) else json.dumps(value))


def annotation(key: str) -> Term:
    return Term(
        lambda obj: ((obj.get("metadata") or {}).get("annotations") or {}).get(key, ""),
        f"object.metadata.?annotations[?'{key}'].orValue('')",
    )


def choice(*cases: tuple[Term, Value], otherwise: Value) -> Term:
    """The value beside the first test that holds."""
    options, last = [(test, term(value)) for test, value in cases], term(otherwise)
    return Term(
        lambda obj: next((value for test, value in options if test.of(obj)), last).of(obj),
        f"({''.join(f'{test.cel} ? {value.cel} : ' for test, value in options)}{last.cel})",
    )
