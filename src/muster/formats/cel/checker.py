"""Parses and type-checks an expression with cel-expr-python."""

import functools
import json
import re
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional

from muster.formats.cel import functions, tree
from muster.formats.cel.errors import CompileError

# The checker cannot be interrupted and is quadratic in places. These keep it to about a tenth of a second.
MAX_NODES = 2_000
MAX_TYPE_GROWTH = 100_000

_OBJECT = "map<string,dyn>"
_VARIABLES = {
    "rule": {"object": _OBJECT},
    "message": {"object": _OBJECT, "result": "bool"},
    "placement": {"managedCluster": _OBJECT},
}
_ISSUE = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_NOISE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$| \(in container ''\)")


def check(source: str, dialect: str) -> tree.Node:
    """The checked tree, in which names such as `strings.quote` are resolved. Raises CompileError."""
    if not source.strip():
        raise CompileError("the expression is empty")
    if re.search("[\0\ud800-\udfff]", source):
        raise CompileError("the expression holds a NUL or is not valid Unicode")
    environment = _environment(dialect)
    try:
        _check_size(tree.read(environment.compile(source, disable_check=True).serialize()))
        return tree.read(environment.compile(source).serialize())
    except RecursionError:
        raise
    except (RuntimeError, ValueError) as error:
        raise CompileError(_first_issue(str(error))) from None


def _check_size(root: tree.Node) -> None:
    nodes = list(tree.walk(root))
    if len(nodes) > MAX_NODES:
        raise CompileError(f"the expression has more than the limit of {MAX_NODES:,} terms")
    # A map whose key type is inferred can double the size of a type that loop variables pass along.
    doublings = sum(
        not any(isinstance(key, tree.Constant) for key, _, _ in node.entries)
        for node in nodes
        if isinstance(node, tree.MapOf)
    )
    if len(nodes) * 2**doublings > MAX_TYPE_GROWTH and any(isinstance(node, tree.Loop) for node in nodes):
        raise CompileError(
            "the expression is past the limit of type checking; use fewer maps without fixed keys"
        )


def _first_issue(report: str) -> str:
    """The first issue in the engine's report, on one line."""
    if "recursion limit" in report:
        return "the expression is nested deeper than the limit of 32 levels"
    issue = _ISSUE.search(report)
    cause = _NOISE.sub("", issue[3] if issue else report.partition("\n")[0])[:300]
    return f"{cause} (line {issue[1]}, column {issue[2]})" if issue and int(issue[1]) > 0 else cause


@functools.cache
def _environment(dialect: str) -> Any:
    overloads: dict[str, list[dict[str, Any]]] = {}
    for text in functions.undeclared(dialect):
        signature = functions.Signature.parse(text)
        parameters = [_declared_type(name) for name in signature.parameters]
        overload = {"id": text, "return": _declared_type(signature.result)}
        if signature.member:
            overload["target"] = parameters.pop(0)
        overloads.setdefault(signature.name, []).append({**overload, "args": parameters})
    config = {
        "stdlib": {"exclude_functions": [{"name": "string"}]},
        "variables": [{"name": name, **_declared_type(kind)} for name, kind in _VARIABLES[dialect].items()],
        "functions": [{"name": name, "overloads": entries} for name, entries in overloads.items()],
    }
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        extensions=[ext_optional.ExtOptional()],
    )


def _declared_type(text: str) -> dict[str, Any]:
    """A type in the engine's configuration format. Only the last parameter may have its own."""
    name, _, rest = text.partition("<")
    if name == "T":
        return {"type_name": name, "is_type_param": True}
    parameters = rest[:-1].split(",", 1 if name == "map" else 0) if rest else []
    return {"type_name": name, "params": [_declared_type(parameter) for parameter in parameters]}
