"""Pure: evaluates a manifest's condition rules, and aggregates the results of all manifests for the work."""

from collections.abc import Sequence

from muster.api.conditions import condition
from muster.api.meta import Condition, Json
from muster.api.reasons import work as reasons
from muster.api.work import COMPLETE, DEGRADED, PROGRESSING, ConditionRule
from muster.formats.cel import Budget, CelError, Dialect, compile_expression
from muster.manifests.health import is_finished
from muster.runtime import logs

_REASON_PREFIX = "ConditionRule"
# These are true of the work if they are true of any manifest. Every other type must be true of all.
_TRUE_IF_ANY = (PROGRESSING, DEGRADED)


def is_from_rule(candidate: Condition) -> bool:
    return candidate.reason.startswith(_REASON_PREFIX)


def evaluate_rules(obj: Json, rules: Sequence[ConditionRule]) -> list[Condition]:
    """A condition for each rule that applies to the live object. A broken rule says so in its condition."""
    budget = Budget()
    by_type: dict[str, Condition] = {}
    for rule in rules:
        try:
            evaluated = _evaluate(obj, rule, budget)
        except Exception as error:
            # A bug in evaluating one rule must not lose the rest of the work's status.
            logs.failure("condition rule failed", error)
            evaluated = condition(rule.condition, None, reasons.RULE_INTERNAL_ERROR, repr(error))
        if evaluated is not None:
            by_type[evaluated.type] = evaluated
    return list(by_type.values())


def aggregate(per_manifest: Sequence[Sequence[Condition]]) -> list[Condition]:
    """The work's condition for each type that rules produce, combined over the manifests that have it."""
    by_type: dict[str, list[Condition]] = {}
    for conditions in per_manifest:
        for found in conditions:
            if is_from_rule(found):
                by_type.setdefault(found.type, []).append(found)
    return [_combine(name, parts) for name, parts in by_type.items()]


def _combine(name: str, parts: list[Condition]) -> Condition:
    values = {_truth_value(part) for part in parts}
    decisive = name in _TRUE_IF_ANY
    holds = decisive if decisive in values else None if None in values else not decisive
    message = parts[0].message if len(parts) == 1 else f"Aggregated from {len(parts)} manifest conditions"
    return condition(name, holds, reasons.RULES_AGGREGATED, message)


def _truth_value(part: Condition) -> bool | None:
    # A rollout treats Progressing=False as success, so a broken rule must not produce it.
    if part.status == "Unknown" or (
        part.type == PROGRESSING and part.reason == reasons.RULE_EXPRESSION_ERROR
    ):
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
            return condition(name, False, reasons.RULE_EXPRESSION_ERROR, str(error))
        message = rule.message or (f"Manifest is {name}" if holds else f"Manifest is not {name}")
    else:
        return condition(name, None, reasons.RULE_INVALID, f"unknown rule type {rule.type}")
    return condition(
        name, holds, reasons.RULE_EVALUATED, _computed_message(obj, rule, holds, budget) or message
    )


def _well_known(obj: Json, name: str) -> tuple[bool, str] | None:
    if name != COMPLETE:
        return None
    match obj.get("apiVersion"), obj.get("kind"):
        case "batch/v1", "Job":
            return (True, "Job is finished") if is_finished(obj) else (False, "Job is not finished")
        case "v1", "Pod":
            return is_finished(obj), f"Pod is in phase {(obj.get('status') or {}).get('phase', 'Unknown')}"
    return None


def _computed_message(obj: Json, rule: ConditionRule, holds: bool, budget: Budget) -> str:
    if not rule.message_expression:
        return ""
    try:
        program = compile_expression(rule.message_expression, Dialect.MESSAGE)
        return program.text({"object": obj, "result": holds}, budget=budget)
    except CelError as error:
        return f"messageExpression failed: {error}"
