"""Turns a manifest's condition rules into conditions, and lifts those of all manifests to the work."""

from collections.abc import Sequence
from typing import Any

from muster.api.conditions import condition
from muster.api.meta import Condition
from muster.api.work import ConditionRule
from muster.formats.cel import Budget, CelError, Dialect, compile_expression
from muster.manifests.health import finished
from muster.runtime import logs

Json = dict[str, Any]


REASON_PREFIX = "ConditionRule"
_EVALUATED = "ConditionRuleEvaluated"
_EXPRESSION_ERROR = "ConditionRuleExpressionError"
# One manifest is enough to make these true of the work. Any other type must hold for them all.
_TRUE_OF_ANY = ("Progressing", "Degraded")


def evaluate_rules(obj: Json, rules: Sequence[ConditionRule]) -> list[Condition]:
    """A condition for each rule that applies to the live object. A broken rule says so in its condition."""
    budget = Budget()
    by_type: dict[str, Condition] = {}
    for rule in rules:
        try:
            outcome = _evaluate(obj, rule, budget)
        except Exception as error:
            # A fault of ours in one rule must not cost the work the rest of its status.
            logs.failure("condition rule failed", error)
            outcome = condition(rule.condition, None, "ConditionRuleInternalError", repr(error))
        if outcome is not None:
            by_type[outcome.type] = outcome
    return list(by_type.values())


def aggregate(per_manifest: Sequence[Sequence[Condition]]) -> list[Condition]:
    """The work's condition for each rule-made type, judged over the manifests that have it."""
    by_type: dict[str, list[Condition]] = {}
    for conditions in per_manifest:
        for each in conditions:
            if each.reason.startswith(REASON_PREFIX):
                by_type.setdefault(each.type, []).append(each)
    return [_lift(name, parts) for name, parts in by_type.items()]


def _lift(name: str, parts: list[Condition]) -> Condition:
    outcomes = {_outcome(part) for part in parts}
    decisive = name in _TRUE_OF_ANY
    holds = decisive if decisive in outcomes else None if None in outcomes else not decisive
    message = parts[0].message if len(parts) == 1 else f"Aggregated from {len(parts)} manifest conditions"
    return condition(name, holds, "ConditionRulesAggregated", message)


def _outcome(part: Condition) -> bool | None:
    # A rollout takes Progressing False for success, which a broken rule has not shown.
    if part.status == "Unknown" or (part.type == "Progressing" and part.reason == _EXPRESSION_ERROR):
        return None
    return part.status == "True"


def _evaluate(obj: Json, rule: ConditionRule, budget: Budget) -> Condition | None:
    name = rule.condition
    if rule.type == "WellKnownConditions":
        known = _well_known(obj, name)
        if known is None:
            return None
        holds, message = known
    elif rule.type == "CEL":
        try:
            holds = all(
                compile_expression(source, Dialect.RULE).test({"object": obj}, budget=budget)
                for source in rule.cel_expressions
            )
        except CelError as error:
            return condition(name, False, _EXPRESSION_ERROR, str(error))
        message = rule.message or (f"Manifest is {name}" if holds else f"Manifest is not {name}")
    else:
        return condition(name, None, "ConditionRuleInvalid", f"unknown rule type {rule.type}")
    return condition(name, holds, _EVALUATED, _computed_message(obj, rule, holds, budget) or message)


def _well_known(obj: Json, name: str) -> tuple[bool, str] | None:
    match name, obj.get("apiVersion"), obj.get("kind"):
        case "Complete", "batch/v1", "Job":
            return (True, "Job is finished") if finished(obj) else (False, "Job is not finished")
        case "Complete", "v1", "Pod":
            return finished(obj), f"Pod is in phase {(obj.get('status') or {}).get('phase', 'Unknown')}"
    return None


def _computed_message(obj: Json, rule: ConditionRule, holds: bool, budget: Budget) -> str:
    if not rule.message_expression:
        return ""
    try:
        program = compile_expression(rule.message_expression, Dialect.MESSAGE)
        return program.text({"object": obj, "result": holds}, budget=budget)
    except CelError as error:
        return f"messageExpression failed: {error}"
