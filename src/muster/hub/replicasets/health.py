"""How a work has gone on its cluster, from what the agent reports. Only its present generation counts."""

from collections.abc import Collection

from muster.api.meta import Condition, Object
from muster.api.times import unix_time
from muster.api.work import ManifestWork, WorkSummary
from muster.rollout.engine import Progress, State

_RULE_ERRORS = "ConditionRuleExpressionError", "ConditionRuleInvalid", "ConditionRuleInternalError"
_HEALTH = "Progressing", "Degraded"


def is_fresh(condition: Condition, work: Object) -> bool:
    """A condition that names no generation can only be trusted on a work that has had no other."""
    return (condition.observed_generation or 1) == work.metadata.generation


def reported(work: WorkSummary | ManifestWork) -> dict[str, Condition]:
    return {each.type: each for each in work.status.conditions if is_fresh(each, work)}


def holding(work: WorkSummary) -> set[str]:
    return {each.type for each in work.status.conditions if each.status == "True" and is_fresh(each, work)}


def judge(work: WorkSummary | ManifestWork, written: float, ruled: Collection[str] = ()) -> Progress:
    """`written` is when the work got its spec; no clock starts before that."""
    fresh = reported(work)
    status = {type: each.status for type, each in fresh.items()}

    def because(state: State, condition: Condition) -> Progress:
        cause = f"{condition.type} is {condition.status}: {condition.message or condition.reason}"
        return Progress(state, _since(written, condition), cause)

    if status.get("Applied") == "False":
        return because(State.FAILED, fresh["Applied"])
    if status.get("Degraded") == "True":
        return because(State.FAILED, fresh["Degraded"])
    health = [each for each in work.status.conditions if each.type in _HEALTH]
    if status.get("Applied") != "True" or any(each.type not in fresh for each in health):
        return Progress(State.PROGRESSING, written, "its agent has not reported on this version")
    for each in health:
        if each.reason in _RULE_ERRORS:
            return because(State.FAILED, each)
    for each in health:
        if each.status != "False":
            return because(State.PROGRESSING, each)
    if status.get("Available", "True") != "True" and status.get("Complete") != "True":
        return because(State.PROGRESSING, fresh["Available"])
    if "Progressing" not in fresh:
        if "Progressing" in ruled:
            return Progress(State.PROGRESSING, written, "its Progressing rule has given no result")
        # OCM's agent judges no health unless it is given a rule. That the objects exist is all it will say.
        if "Available" not in fresh:
            return Progress(State.PROGRESSING, written, "its agent has not reported whether it is available")
    return Progress(State.SUCCEEDED, _since(written, *health))


def judge_manifests(work: ManifestWork, written: float, ruled: Collection[str]) -> Progress:
    """OCM's agent sums up a broken rule as not Progressing, and one degraded manifest of two as not Degraded."""
    verdict = judge(work, written, ruled)
    if verdict.state is not State.SUCCEEDED:
        return verdict
    for manifest in work.status.resource_status.manifests:
        what = f"{manifest.resource_meta.kind} {manifest.resource_meta.name}"
        for each in manifest.conditions:
            if each.type not in _HEALTH:
                continue
            if not is_fresh(each, work):
                verdict = Progress(State.PROGRESSING, written, f"{what} has not been judged in this version")
            elif each.reason in _RULE_ERRORS:
                cause = f"the {each.type} rule of {what} is broken: {each.message}"
                return Progress(State.FAILED, _since(written, each), cause)
            elif each.status == "True":
                cause = f"{what} is {each.type}: {each.message}"
                if each.type == "Degraded":
                    return Progress(State.FAILED, _since(written, each), cause)
                verdict = Progress(State.PROGRESSING, _since(written, each), cause)
    return verdict


def changed_at(condition: Condition) -> float | None:
    try:
        return unix_time(condition.last_transition_time)
    except ValueError:  # One cluster's odd timestamp must not stop the rollout for the others.
        return None


def _since(written: float, *conditions: Condition) -> float:
    return max([written, *(changed_at(each) or 0 for each in conditions)])
