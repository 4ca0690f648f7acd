"""CEL for condition rules and placement predicates, with Kubernetes' libraries and a cost limit.

    program = compile_expression('managedCluster.scores("load").all(s, s.value < 80)', Dialect.PLACEMENT)
    program.test({"managedCluster": cluster}, scores=lookup, budget=Budget())

`compile_expression` is cached, failures included, so call it wherever an expression is needed. It raises
CompileError. `Program.test` gives a bool and `Program.text` a str; any other result, a missing key and
the like raise EvaluationError, and a cost overrun its subclass CostError.

Variables are plain JSON (dict, list, str, int, float, bool, None) and are read in place. `scores` maps the
name of an AddOnPlacementScore to its `[{"name": ..., "value": ...}]`, or to None if there is no such
object. It is called for exactly the names that the evaluation needs, so it can record them. Expressions
that share a Budget share one cost limit, on top of the limit that each has alone.

cel-expr-python parses and type-checks, and is loaded by the first compile. Its evaluator is not used: it
has no cost limit and cannot be interrupted, so `['x'].map(a, a + a).map(a, a + a)...` would take all the
memory of a process that other tenants share. `interpreter` runs the checked tree instead.
"""

from muster.formats.cel.errors import CelError, CompileError, CostError, EvaluationError
from muster.formats.cel.program import Budget, Dialect, Program, ScoreLookup, compile_expression

__all__ = [
    "Budget",
    "CelError",
    "CompileError",
    "CostError",
    "Dialect",
    "EvaluationError",
    "Program",
    "ScoreLookup",
    "compile_expression",
]
