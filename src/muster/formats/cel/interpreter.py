"""Turns a checked tree into nested closures that evaluate it and charge its cost.

Steps are charged in bulk, once for the expression and once for each loop iteration, whether or not a branch
is taken. Work that grows with a value is charged by the function that does it.
"""

from collections.abc import Callable
from typing import Any

from muster.formats.cel import functions, tree
from muster.formats.cel.errors import CostError, EvaluationError
from muster.formats.cel.values import (
    ABSENT,
    NUMBERS,
    STEP_COST,
    TYPE_NAMES,
    Frame,
    Optional,
    Type,
    equal,
    from_key,
    no_overload,
    short_repr,
    to_key,
    type_name,
)

Evaluator = Callable[[Frame], Any]

_TYPES = {name: Type(name) for name in TYPE_NAMES.values()}
_MISSING: Any = object()
# Raising and catching takes as long as several steps.
_ERROR_COST = 30


def build(root: tree.Node) -> Evaluator:
    cost, body = _cost(root), _build(root)

    def run(frame: Frame) -> Any:
        frame.charge(cost)
        return body(frame)

    return run


def _cost(node: tree.Node) -> int:
    parts = [node.source, node.initial, node.result] if isinstance(node, tree.Loop) else tree.children(node)
    return STEP_COST + sum(map(_cost, parts))


def _build(node: tree.Node) -> Evaluator:
    match node:
        case tree.Constant(value):
            return lambda frame: value
        case tree.Name(name):
            return _variable(name)
        case tree.Select(operand, field, test_only):
            return (_has if test_only else _select)(_build(operand), field)
        case tree.ListOf(items):
            return _list([(_build(item), optional) for item, optional in items])
        case tree.MapOf(entries):
            return _map([(_build(key), _build(value), optional) for key, value, optional in entries])
        case tree.Loop():
            return _loop(node)
        case tree.Call("_+_", [tree.Name("@result") as total, tree.ListOf() as addition]):
            return _append(_build(total), _build(addition))
        case tree.Call(function, arguments, member):
            return _call(function, member, [_build(argument) for argument in arguments])


def _call(function: str, member: bool, arguments: list[Evaluator]) -> Evaluator:
    match function, arguments:
        case "_&&_" | "_||_", _:
            return _logic(function, arguments)
        case "_?_:_", [condition, then, otherwise]:
            return lambda frame: (then if _boolean("?:", condition(frame)) else otherwise)(frame)
        case "@not_strictly_false", [operand]:
            return lambda frame: _value_or_error(operand, frame) is not False
        case "_==_", [left, right]:
            return lambda frame: equal(frame, left(frame), right(frame))
        case "_!=_", [left, right]:
            return lambda frame: not equal(frame, left(frame), right(frame))
        case "_[_]" | "_[?_]" | "_?._", [container, key]:
            optional = "?" in function
            return lambda frame: _look_up(frame, container(frame), key(frame), optional)
        case "or" | "orValue", [left, right]:
            return _fallback(function, left, right)
    dispatch = functions.dispatcher(function, member, len(arguments))
    return lambda frame: dispatch(frame, [argument(frame) for argument in arguments])


def _value_or_error(run: Evaluator, frame: Frame) -> Any:
    """The value, or the error as a value: CEL lets a later operand make an error irrelevant."""
    try:
        return run(frame)
    except CostError:
        raise
    except EvaluationError as error:
        frame.charge(_ERROR_COST)
        return error.with_traceback(None)


def _boolean(function: str, value: Any) -> bool:
    if type(value) is not bool:
        raise no_overload(function, value)
    return value


def _logic(function: str, operands: list[Evaluator]) -> Evaluator:
    decisive = function == "_||_"

    def run(frame: Frame) -> bool:
        failure = None
        for operand in operands:
            value = _value_or_error(operand, frame)
            if value is decisive:
                return bool(value)
            if failure is None and type(value) is not bool:
                failure = value if isinstance(value, EvaluationError) else no_overload(function, value)
        if failure:
            raise failure
        return not decisive

    return run


def _variable(name: str) -> Evaluator:
    default = _TYPES.get(name, _MISSING)

    def run(frame: Frame) -> Any:
        value = frame.variables.get(name, default)
        if value is _MISSING:
            raise EvaluationError(f"no such variable: {name}")
        if type(value) is EvaluationError:
            raise value
        return value

    return run


def _select(operand: Evaluator, field: str) -> Evaluator:
    def run(frame: Frame) -> Any:
        container = operand(frame)
        if type(container) is dict and field in container:
            return container[field]
        return _look_up(frame, container, field, optional=False)

    return run


def _has(operand: Evaluator, field: str) -> Evaluator:
    return lambda frame: _look_up(frame, operand(frame), field, optional=True).present


def _look_up(frame: Frame, container: Any, key: Any, optional: bool) -> Any:
    if type(container) is Optional:
        return _look_up(frame, container.value, key, optional=True) if container.present else ABSENT
    if type(container) is dict:
        value = container.get(to_key(frame, key), _MISSING)
    elif type(container) is list and type(key) in NUMBERS and key % 1 == 0:
        value = container[int(key)] if 0 <= key < len(container) else _MISSING
    elif optional and type(key) is str and type(container) is not list:
        # As in Go, null and other scalars have no fields, so `has(object.status.x)` is false for them.
        value = _MISSING
    else:
        wanted = short_repr(key) if type(key) is str else f"an index of type {type_name(key)}"
        raise EvaluationError(f"cannot look up {wanted} in a value of type {type_name(container)}")
    if optional:
        return ABSENT if value is _MISSING else Optional(True, value)
    if value is _MISSING:
        cause = "no such key" if type(container) is dict else "index out of range"
        raise EvaluationError(f"{cause}: {short_repr(key)}")
    return value


def _optional(function: str, value: Any) -> Optional:
    if type(value) is not Optional:
        raise no_overload(function, value)
    return value


def _fallback(function: str, left: Evaluator, right: Evaluator) -> Evaluator:
    def run(frame: Frame) -> Any:
        first = _optional(function, left(frame))
        if function == "or":
            return first if first.present else _optional(function, right(frame))
        return first.value if first.present else right(frame)

    return run


def _entry(value: Any, optional: bool) -> Any:
    if not optional:
        return value
    return value.value if _optional("?", value).present else _MISSING


def _list(items: list[tuple[Evaluator, bool]]) -> Evaluator:
    return lambda frame: [
        value for item, optional in items if (value := _entry(item(frame), optional)) is not _MISSING
    ]


def _map(entries: list[tuple[Evaluator, Evaluator, bool]]) -> Evaluator:
    def run(frame: Frame) -> dict[Any, Any]:
        result = {}
        for key_of, value_of, optional in entries:
            key, value = to_key(frame, key_of(frame)), _entry(value_of(frame), optional)
            if type(key) is float:
                raise EvaluationError("a map key cannot be of type double")
            if key in result:
                raise EvaluationError(f"repeated key in a map: {short_repr(from_key(key))}")
            if value is not _MISSING:
                result[key] = value
        return result

    return run


def _append(total: Evaluator, addition: Evaluator) -> Evaluator:
    """`map` and `filter` grow a list that no expression can name, so it need not be copied on each iteration."""

    def run(frame: Frame) -> Any:
        items = total(frame)
        items.extend(addition(frame))
        return items

    return run


def _loop(node: tree.Loop) -> Evaluator:
    source, initial, condition, step, result = map(_build, tree.children(node))
    variable, accumulator = node.variable, node.accumulator
    cost = _cost(node.condition) + _cost(node.step)

    def run(frame: Frame) -> Any:
        items = source(frame)
        if type(items) is dict:
            items = map(from_key, items)
        elif type(items) is not list:
            raise EvaluationError(f"cannot iterate over a value of type {type_name(items)}")
        outer = frame.variables
        scope = frame.variables = {**outer, accumulator: _value_or_error(initial, frame)}
        try:
            for item in items:
                frame.charge(cost)
                scope[variable] = item
                if condition(frame) is False:
                    break
                scope[accumulator] = _value_or_error(step, frame)
            return result(frame)
        finally:
            frame.variables = outer

    return run
