"""Generates the page of reasons from the constants and comments in the modules of `muster.api.reasons`."""

import ast
import importlib
import inspect
import io
import pkgutil
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType

from muster.api import reasons
from tools.docs.markdown import document, paragraphs, prose, table

_INTRODUCTION = (
    "Conditions, statuses and Events carry a `reason`. Scripts should match on the reason and never on the message,\n"
    "whose wording can change."
)


@dataclass
class _Group:
    """Constants that stand together in a module."""

    introduction: str
    rows: list[tuple[str, str]] = field(default_factory=list)


def page() -> str:
    blocks = ["# Reasons", _INTRODUCTION]
    for name in sorted(found.name for found in pkgutil.iter_modules(reasons.__path__)):
        blocks += section(importlib.import_module(f"{reasons.__name__}.{name}"))
    return document(blocks)


def section(module: ModuleType) -> Iterator[str]:
    """A comment on its own line introduces the constants below it. One at the end of a line describes that one."""
    yield f"## `{module.__name__.rpartition('.')[2]}`"
    yield from paragraphs(module.__doc__ or "")
    for group in _groups(module):
        yield prose(group.introduction)
        yield table(["Reason", "Meaning"], group.rows)


def _groups(module: ModuleType) -> list[_Group]:
    source = inspect.getsource(module)
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {
        token.start[0]: token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT
    }

    def comments_between(start: int, stop: int) -> str:
        return " ".join(comments[line] for line in range(start, stop) if line in comments)

    groups: list[_Group] = []
    next_line = 1
    for node in ast.parse(source).body:
        previous_end, next_line = next_line, (node.end_lineno or node.lineno) + 1
        if (value := _string_constant(module, node)) is None:
            continue
        introduction = comments_between(previous_end, node.lineno)
        # A blank line ends what an introduction covers.
        if introduction or not groups or (groups[-1].introduction and previous_end < node.lineno):
            groups.append(_Group(introduction))
        groups[-1].rows.append((f"`{value}`", prose(comments_between(node.lineno, next_line))))
    return groups


def _string_constant(module: ModuleType, node: ast.stmt) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            if not name.startswith("_") and isinstance(value := getattr(module, name), str):
                return value
    return None
