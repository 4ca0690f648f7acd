"""The syntax tree of an expression, read from the engine's serialized form.

That form is the protobuf schema `cel.expr`, whose field numbers appear below. Reading its few messages
here saves every agent the protobuf runtime.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from muster.formats.cel.errors import CompileError
from muster.formats.cel.values import UInt


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Select:
    operand: "Node"
    field: str
    test_only: bool


@dataclass(frozen=True, slots=True)
class Call:
    """An operator, function or method. A method's receiver is its first argument."""

    function: str
    arguments: list["Node"]
    member: bool


@dataclass(frozen=True, slots=True)
class ListOf:
    items: list[tuple["Node", bool]]
    """Each item, and whether it is optional."""


@dataclass(frozen=True, slots=True)
class MapOf:
    entries: list[tuple["Node", "Node", bool]]
    """Each key and value, and whether the value is optional."""


@dataclass(frozen=True, slots=True)
class Loop:
    """What the macros, such as `all` and `map`, expand to."""

    variable: str
    source: "Node"
    accumulator: str
    initial: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Constant | Name | Select | Call | ListOf | MapOf | Loop


def read(serialized: bytes) -> Node:
    """The tree in a ParsedExpr or CheckedExpr that is wrapped in an Any."""
    wrapper = _Message(serialized)
    return _node(wrapper.message(2).message(4 if wrapper.text(1).endswith("CheckedExpr") else 2))


def children(node: Node) -> list[Node]:
    match node:
        case Select():
            return [node.operand]
        case Call():
            return node.arguments
        case ListOf():
            return [item for item, _ in node.items]
        case MapOf():
            return [part for key, value, _ in node.entries for part in (key, value)]
        case Loop():
            return [node.source, node.initial, node.condition, node.step, node.result]
    return []


def walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending.extend(children(node))


class _Message:
    def __init__(self, data: bytes) -> None:
        self.fields: defaultdict[int, list[Any]] = defaultdict(list)
        offset = 0
        while offset < len(data):
            tag, offset = _varint(data, offset)
            number, wire_type = divmod(tag, 8)
            value: int | bytes
            if wire_type == 0:
                value, offset = _varint(data, offset)
            else:
                size, offset = (
                    _varint(data, offset) if wire_type == 2 else (8 if wire_type == 1 else 4, offset)
                )
                value, offset = data[offset : offset + size], offset + size
            self.fields[number].append(value)

    def first(self, number: int, default: Any) -> Any:
        return self.fields[number][0] if self.fields[number] else default

    def text(self, number: int) -> str:
        return str(self.first(number, b""), "utf-8", "replace")

    def message(self, number: int) -> "_Message":
        return _Message(self.first(number, b""))

    def node(self, number: int) -> Node:
        return _node(self.message(number))

    def nodes(self, number: int) -> list[Node]:
        return [_node(_Message(data)) for data in self.fields[number]]


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = shift = 0
    while data[offset] & 0x80:
        value, shift, offset = value | (data[offset] & 0x7F) << shift, shift + 7, offset + 1
    return value | data[offset] << shift, offset + 1


def _node(expression: _Message) -> Node:
    kind = max(expression.fields)
    body = expression.message(kind)
    match kind:
        case 3:
            return Constant(_constant(body))
        case 4:
            return Name(body.text(1))
        case 5:
            return Select(body.node(1), body.text(2), bool(body.first(3, 0)))
        case 6:
            receiver = body.nodes(1)
            return Call(body.text(2), receiver + body.nodes(3), bool(receiver))
        case 7:
            packed, offset, optional = body.first(2, b""), 0, set()
            while offset < len(packed):
                index, offset = _varint(packed, offset)
                optional.add(index)
            return ListOf([(item, index in optional) for index, item in enumerate(body.nodes(1))])
        case 8 if not body.text(1):
            entries = map(_Message, body.fields[2])
            return MapOf([(entry.node(3), entry.node(4), bool(entry.first(5, 0))) for entry in entries])
        case 9:
            return Loop(body.text(1), body.node(2), body.text(3), *map(body.node, (4, 5, 6, 7)))
    raise CompileError("protobuf messages are not supported; use a map")


def _constant(constant: _Message) -> Any:
    [(kind, [value])] = constant.fields.items()
    match kind:
        case 2:
            return bool(value)
        case 3:
            return value - 2**64 if value >= 2**63 else value
        case 4:
            return UInt(value)
        case 5:
            return struct.unpack("<d", value)[0]
        case 6:
            return constant.text(6)
        case 7:
            return value
    return None
