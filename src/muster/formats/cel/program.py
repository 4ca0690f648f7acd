"""Compiled expressions, their cache and their cost limits."""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from muster.formats.cel.errors import CompileError, CostError, EvaluationError
from muster.formats.cel.values import Frame, ScoreLookup, type_name

__all__ = ["Budget", "Dialect", "Program", "ScoreLookup", "compile_expression"]

MAX_LENGTH = 10_000
EXPRESSION_COST = 1_000_000
SHARED_COST = 10_000_000

_compiling = threading.Lock()  # The engine's environments are shared, and not known to be safe for threads.


class Dialect(Enum):
    """Where an expression is used, which decides its variables and extra functions."""

    RULE = "rule"
    """A condition rule: `object` and `hasConditions(x)`."""
    MESSAGE = "message"
    """A rule's message: the same, and the boolean `result`."""
    PLACEMENT = "placement"
    """A cluster predicate: `managedCluster`, `managedCluster.scores(name)` and `text.parseJSON()`."""


@dataclass(slots=True)
class Budget:
    """The cost allowed to a group of evaluations: one manifest's rules, or one predicate on one cluster."""

    limit: int = SHARED_COST
    spent: int = 0
    checkpoint: Callable[[], None] | None = None
    """Called about every millisecond of an evaluation. It may pause it, or end it by raising."""


@dataclass(frozen=True, slots=True)
class Program:
    source: str
    _run: Callable[[Frame], Any]

    def test(
        self, variables: Mapping[str, Any], *, scores: ScoreLookup | None = None, budget: Budget | None = None
    ) -> bool:
        """Evaluates to a boolean. Raises EvaluationError."""
        value = self._evaluate(variables, scores, budget or Budget())
        if not isinstance(value, bool):
            raise EvaluationError(f"the expression must give a bool, not {type_name(value)}")
        return value

    def text(
        self, variables: Mapping[str, Any], *, scores: ScoreLookup | None = None, budget: Budget | None = None
    ) -> str:
        """Evaluates to a string. Raises EvaluationError."""
        value = self._evaluate(variables, scores, budget or Budget())
        if not isinstance(value, str):
            raise EvaluationError(f"the expression must give a string, not {type_name(value)}")
        return value

    def _evaluate(self, variables: Mapping[str, Any], scores: ScoreLookup | None, budget: Budget) -> Any:
        allowed = min(EXPRESSION_COST, budget.limit - budget.spent)
        if allowed == EXPRESSION_COST:
            cost_error_message = f"the expression exceeds the cost limit of {EXPRESSION_COST:,}"
        else:
            cost_error_message = f"the expressions together exceed the cost limit of {budget.limit:,}"
        frame = Frame(dict(variables), scores, allowed, cost_error_message)
        if budget.checkpoint:
            frame.checkpoint, frame.next_check = budget.checkpoint, allowed
        try:
            return self._run(frame)
        except RecursionError:
            raise CostError("a value is nested past the limit of the stack") from None
        finally:
            budget.spent += allowed - max(frame.remaining, 0)


def compile_expression(source: str, dialect: Dialect) -> Program:
    """Parses and type-checks an expression, or finds it in the cache. Raises CompileError."""
    if len(source) > MAX_LENGTH:
        raise CompileError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters")
    with _compiling:
        program_or_error = _compile(source, dialect)
    if isinstance(program_or_error, str):
        raise CompileError(program_or_error)
    return program_or_error


@functools.lru_cache(maxsize=1024)
def _compile(source: str, dialect: Dialect) -> Program | str:
    # Imported here because the engine takes 14 MB, and most processes never evaluate an expression.
    from muster.formats.cel import checker, interpreter

    try:
        return Program(source, interpreter.build(checker.check(source, dialect.value)))
    except CompileError as error:
        return str(error)
    except RecursionError:
        return "the expression is nested past the limit of the stack"
