"""Finds the implementation of a call among the libraries, by the types of its arguments."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from muster.formats.cel import (
    formats,
    lists,
    network,
    ocm,
    quantities,
    regex,
    semver,
    standard,
    strings,
    times,
)
from muster.formats.cel.values import TYPE_NAMES, Duration, Frame, Metered, Timestamp, no_overload

# The engine's checker already knows these.
_BUILT_IN = standard.LIBRARY | times.LIBRARY | regex.MATCHES
_KUBERNETES = (
    lists.LIBRARY | regex.LIBRARY | network.LIBRARY | quantities.LIBRARY | semver.LIBRARY | formats.LIBRARY
)
_BY_DIALECT = {"rule": ocm.WORK, "message": ocm.WORK, "placement": ocm.PLACEMENT}
_CLASSES: dict[str, type] = {
    **{name: kind for kind, name in TYPE_NAMES.items()},
    "duration": Duration,
    "timestamp": Timestamp,
    **{
        kind.__name__: kind
        for kind in (
            network.URL,
            network.IP,
            network.CIDR,
            quantities.Quantity,
            semver.Semver,
            formats.Format,
        )
    },
}
# Parsing an address or a date takes far longer than an operator does.
_SLOW = _KUBERNETES | times.LIBRARY
_SLOW_COST = 100


class Signature(NamedTuple):
    name: str
    parameters: list[str]
    """A method's receiver comes first. `dyn` and `T` take any type."""
    result: str
    member: bool

    @classmethod
    def parse(cls, text: str) -> "Signature":
        head, parameter_list, result = re.split(r"\(|\) ", text)
        parameters = parameter_list.split(", ") if parameter_list else []
        receiver, _, name = head.rpartition(".")
        if _class_of(receiver):
            return cls(name, [receiver, *parameters], result, member=True)
        return cls(head, parameters, result, member=False)


class _Overload(NamedTuple):
    classes: tuple[type | None, ...]
    function: Callable[..., Any]
    metered: bool
    cost: int


def undeclared(dialect: str) -> list[str]:
    """The signatures that the checker must be told about."""
    # The engine cannot add overloads to a function of its own, so `string` is redeclared.
    conversions = [text for text in _BUILT_IN if text.startswith("string(")]
    return [*conversions, *strings.LIBRARY, *_KUBERNETES, *_BY_DIALECT[dialect]]


@functools.cache
def dispatcher(name: str, member: bool, count: int) -> Callable[[Frame, list[Any]], Any]:
    """The function that makes such a call, given the values of its arguments."""
    candidates = _overloads().get((name, member, count), [])
    chosen: dict[tuple[type, ...], _Overload] = {}

    def choose(arguments: list[Any], classes: tuple[type, ...]) -> _Overload:
        for overload in candidates:
            if all(
                declared in (None, actual) for declared, actual in zip(overload.classes, classes, strict=True)
            ):
                chosen[classes] = overload
                return overload
        raise no_overload(name, *arguments)

    def call(frame: Frame, arguments: list[Any]) -> Any:
        classes = tuple(map(type, arguments))
        _, function, metered, cost = chosen.get(classes) or choose(arguments, classes)
        if cost:
            frame.charge(cost)
        for argument in arguments:
            if type(argument) is str or type(argument) is bytes:
                # The slow functions are also slower for each character.
                frame.charge_text(len(argument) * (10 if cost and not metered else 1))
        return function(frame, *arguments) if metered else function(*arguments)

    return call


@functools.cache
def _overloads() -> dict[tuple[str, bool, int], list[_Overload]]:
    table: dict[tuple[str, bool, int], list[_Overload]] = {}
    for text, function in (_BUILT_IN | strings.LIBRARY | _KUBERNETES | ocm.WORK | ocm.PLACEMENT).items():
        name, parameters, _, member = Signature.parse(text)
        metered = isinstance(function, Metered)
        table.setdefault((name, member, len(parameters)), []).append(
            _Overload(
                classes=tuple(map(_class_of, parameters)),
                function=function.function if metered else function,
                metered=metered,
                cost=_SLOW_COST if text in _SLOW else 0,
            )
        )
    return table


def _class_of(declared: str) -> type | None:
    return _CLASSES.get(declared.partition("<")[0])
