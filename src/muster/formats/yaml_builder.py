"""Assembles parser events into JSON values, within the input limits.

YAML and JSON share this builder, so both get the same limits and the same line numbers. It keeps its own
stack: PyYAML's composer recurses in C, and deep input crashes the interpreter there.
"""

import copy
import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from muster.errors import MusterError
from muster.formats.yaml_scalars import Scalar, as_json_number, as_key

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 100
MAX_NODES = 1_000_000
TOO_DEEP = f"nesting is deeper than the limit of {MAX_DEPTH} levels"

_NO_KEY: Any = object()
_MERGE_KEY: Any = object()


class YamlError(MusterError):
    """Input that cannot be read as YAML or JSON, or that is over a limit."""

    def __init__(self, source: str, line: int, cause: str) -> None:
        super().__init__(f"{source}:{line}: {cause}")
        self.line = line


class Document(NamedTuple):
    line: int
    value: Any
    item_lines: list[int]
    """Where each entry of a top-level `items` list starts."""


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or list whose end has not been seen."""

    value: Any
    line: int
    anchor: str | None
    nodes_before: int
    size_before: int
    height: int = 1
    key: Any = _NO_KEY
    key_lines: dict[str, int] = field(default_factory=dict)


class _AnchoredValue(NamedTuple):
    value: Any
    nodes: int
    size: int
    height: int


class DocumentBuilder:
    """Collects the documents of one input. The limits count all of them together."""

    def __init__(self, source: str, *, has_invalid_bytes: bool = False) -> None:
        """With `has_invalid_bytes`, U+FFFD marks bytes that were not text, so only comments may contain it."""
        self.documents: list[Document] = []
        self.source = source
        self._has_invalid_bytes = has_invalid_bytes
        self._stack: list[_OpenCollection] = []
        self._anchors: dict[str, _AnchoredValue | None] = {}
        self._item_lines: list[int] = []
        self._nodes = 0
        self._size = 0

    def error(self, line: int, cause: str) -> YamlError:
        return YamlError(self.source, line, cause)

    def checkpoint(self) -> tuple[int, int, int]:
        return len(self.documents), self._nodes, self._size

    def rewind(self, checkpoint: tuple[int, int, int]) -> None:
        """Discards everything after a checkpoint taken between documents."""
        count, self._nodes, self._size = checkpoint
        del self.documents[count:]
        self._stack.clear()
        self._item_lines = []

    def scalar(self, value: Scalar, line: int, anchor: str | None = None) -> None:
        size = 0
        if isinstance(value, str):
            size = len(value)
            if self._has_invalid_bytes and "\ufffd" in value:
                raise self.error(line, "this text is not valid UTF-8; save the file as UTF-8")
        self._count(1, size, line)
        if anchor:
            self._anchors[anchor] = _AnchoredValue(value, 1, size, 0)
        self._add(value, line)

    def merge_key(self, line: int) -> None:
        """An unquoted `<<`, which is an ordinary string except as a key."""
        top = self._stack[-1] if self._stack else None
        if top and top.key is _NO_KEY and isinstance(top.value, dict):
            top.key = _MERGE_KEY
        else:
            self.scalar("<<", line)

    def start(self, value: dict[str, Any] | list[Any], line: int, anchor: str | None = None) -> None:
        self._check_depth(1, line)
        self._stack.append(_OpenCollection(value, line, anchor, self._nodes, self._size))
        self._count(1, 0, line)
        if anchor:
            self._anchors[anchor] = None

    def end(self) -> None:
        closed = self._stack.pop()
        if closed.anchor and self._anchors[closed.anchor] is None:
            self._anchors[closed.anchor] = _AnchoredValue(
                closed.value,
                self._nodes - closed.nodes_before,
                self._size - closed.size_before,
                closed.height,
            )
        self._add_nested(closed.value, closed.height, closed.line)

    def alias(self, anchor: str, line: int) -> None:
        # The name stays out of the message: an unquoted password that starts with * ends up here.
        if anchor not in self._anchors:
            raise self.error(line, "an alias (*) names no earlier anchor; quote the value if it is text")
        target = self._anchors[anchor]
        if target is None:
            raise self.error(line, "an alias refers to the value that contains it")
        self._check_depth(target.height, line)
        self._count(target.nodes, target.size, line)
        # A copy, so that editing one place never edits another.
        self._add_nested(copy.deepcopy(target.value), target.height, line)

    def _check_depth(self, height: int, line: int) -> None:
        if len(self._stack) + height > MAX_DEPTH:
            raise self.error(line, TOO_DEEP)

    def _count(self, nodes: int, size: int, line: int) -> None:
        self._nodes += nodes
        self._size += size
        if self._nodes > MAX_NODES:
            raise self.error(line, f"the input expands to more than the limit of {MAX_NODES:,} nodes")
        if self._size > MAX_BYTES:
            raise self.error(line, f"the input expands to more than the limit of {MAX_BYTES >> 20} MiB")

    def _add_nested(self, value: Any, height: int, line: int) -> None:
        if self._stack and self._stack[-1].height <= height:
            self._stack[-1].height = height + 1
        self._add(value, line)

    def _add(self, value: Any, line: int) -> None:
        stack = self._stack
        top = stack[-1] if stack else None
        if top and top.key is _NO_KEY and type(top.value) is dict:
            top.key = self._key(top, value, line)
            return
        if type(value) is float and not math.isfinite(value):
            raise self.error(line, "JSON has no infinite or not-a-number value; quote it if it is text")
        if type(value) is float or type(value) is int:
            value = as_json_number(value)
        if top is None:
            if value is not None:
                self.documents.append(Document(line, value, self._item_lines))
            self._item_lines = []
            self._anchors.clear()
        elif top.key is _NO_KEY:
            top.value.append(value)
            if len(stack) == 2 and stack[0].key == "items":
                self._item_lines.append(line)
        else:
            if top.key is _MERGE_KEY:
                self._merge(top.value, value, line)
            else:
                top.value[top.key] = value
            top.key = _NO_KEY

    def _key(self, mapping: _OpenCollection, value: Any, line: int) -> str:
        if value is None:
            raise self.error(line, "a key is empty or null; quote it")
        if isinstance(value, dict | list):
            raise self.error(line, "a key is a mapping or a list; is this a template, with {{ }} left in it?")
        key = value if type(value) is str else as_key(value)
        if key in mapping.key_lines:
            shown = json.dumps(key if len(key) <= 40 else key[:40] + "...")
            hint = "; is a --- missing?" if len(self._stack) == 1 and key in ("apiVersion", "kind") else ""
            raise self.error(line, f"duplicate key {shown}, first on line {mapping.key_lines[key]}{hint}")
        mapping.key_lines[key] = line
        return key

    def _merge(self, target: dict[str, Any], value: Any, line: int) -> None:
        # As in kubectl, a merge overrides the keys above it, and the first mapping of a list wins.
        for mapping in reversed(value) if isinstance(value, list) else (value,):
            if not isinstance(mapping, dict):
                raise self.error(line, "the merge key << needs a mapping or a list of mappings")
            target.update(mapping)
