"""The ways in which an expression fails. Messages are one line, fit for a condition."""

from muster.errors import MusterError


class CelError(MusterError):
    """An expression that gave no result."""


class CompileError(CelError):
    """An expression that is malformed, ill-typed or too large, whatever its input."""


class EvaluationError(CelError):
    """An expression that failed on this input."""


class CostError(EvaluationError):
    """An evaluation that was stopped at a limit. Unlike other errors, `||` and `&&` never absorb it."""
