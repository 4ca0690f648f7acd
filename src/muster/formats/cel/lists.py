"""Kubernetes' list library."""

import itertools
from collections.abc import Iterable
from typing import Any

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.times import duration
from muster.formats.cel.values import (
    NUMBERS,
    STEP_COST,
    Duration,
    Frame,
    Library,
    Metered,
    UInt,
    checked_int,
    checked_uint,
    comparable,
    equal,
    no_overload,
)


def _orderable(frame: Frame, function: str, items: list[Any]) -> list[Any]:
    frame.charge(STEP_COST * len(items))
    for item in items:
        if not comparable(items[0], item):
            raise no_overload(function, items[0], item)
        if isinstance(item, str | bytes):
            frame.charge_text(len(item))
    return items


def _is_sorted(frame: Frame, items: list[Any]) -> bool:
    return all(left <= right for left, right in itertools.pairwise(_orderable(frame, "isSorted", items)))


def _not_empty(frame: Frame, function: str, items: list[Any]) -> list[Any]:
    if not items:
        raise EvaluationError(f"{function} needs a list that is not empty")
    return _orderable(frame, function, items)


def _sum(frame: Frame, items: list[Any]) -> Any:
    frame.charge(STEP_COST * len(items))
    kind = type(items[0]) if items else int
    for item in items:
        if type(item) is not kind or kind not in (*NUMBERS, Duration):
            raise no_overload("sum", items[0], item)
    if kind is Duration:
        return duration(sum(item.nanoseconds for item in items))
    total = sum(items)
    return checked_uint(total) if kind is UInt else checked_int(total) if kind is int else total


def _find(frame: Frame, items: list[Any], value: Any, order: Iterable[int]) -> int:
    return next((index for index in order if equal(frame, items[index], value)), -1)


LIBRARY: Library = {
    "list<T>.isSorted() bool": Metered(_is_sorted),
    "list<T>.sum() T": Metered(_sum),
    "list<T>.min() T": Metered(lambda frame, items: min(_not_empty(frame, "min", items))),
    "list<T>.max() T": Metered(lambda frame, items: max(_not_empty(frame, "max", items))),
    "list<T>.indexOf(T) int": Metered(
        lambda frame, items, value: _find(frame, items, value, range(len(items)))
    ),
    "list<T>.lastIndexOf(T) int": Metered(
        lambda frame, items, value: _find(frame, items, value, reversed(range(len(items))))
    ),
}
