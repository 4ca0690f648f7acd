import pytest

from muster.agent.work.condition_rules import aggregate, evaluate_rules
from muster.api.meta import Condition
from muster.api.work import ConditionRule

EVALUATED, BROKEN = "ConditionRuleEvaluated", "ConditionRuleExpressionError"
POD = {"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"}}
JOB = {"apiVersion": "batch/v1", "kind": "Job"}
FAILED_JOB = {**JOB, "status": {"conditions": [{"type": "Failed", "status": "True"}]}}


def cel(*expressions, **fields):
    return ConditionRule("Up", "CEL", list(expressions), **fields)


def complete(**fields):
    return ConditionRule("Complete", "WellKnownConditions", **fields)


@pytest.mark.parametrize(
    ("obj", "rule", "status", "reason", "message"),
    [
        (JOB, complete(), "False", EVALUATED, "Job is not finished"),
        (FAILED_JOB, complete(message="unused"), "True", EVALUATED, "Job is finished"),
        (POD, complete(), "False", EVALUATED, "Pod is in phase Running"),
        (POD, complete(message_expression="object.kind"), "False", EVALUATED, "Pod"),
        (POD, cel("true", "object.status.phase == 'Running'"), "True", EVALUATED, "Manifest is Up"),
        (POD, cel("hasConditions(object.status)", "never reached"), "False", EVALUATED, "Manifest is not Up"),
        (POD, cel("true", message="plain", message_expression="string(result)"), "True", EVALUATED, "true"),
        (POD, cel("true", message="plain", message_expression="''"), "True", EVALUATED, "plain"),
        (
            POD,
            cel("true", message_expression="object.x"),
            "True",
            EVALUATED,
            'messageExpression failed: no such key: "x"',
        ),
        (POD, cel("object.spec.x", message="unused"), "False", BROKEN, 'no such key: "spec"'),
        (POD, cel("object.kind"), "False", BROKEN, "the expression must give a bool, not string"),
        (POD, cel("pod"), "False", BROKEN, "undeclared reference to 'pod' (line 1, column 1)"),
        (POD, ConditionRule("Up", "Lua"), "Unknown", "ConditionRuleInvalid", "unknown rule type Lua"),
    ],
)
def test_a_rule_gives_its_condition(obj, rule, status, reason, message):
    assert evaluate_rules(obj, [rule]) == [Condition(rule.condition, status, reason, message)]


def test_other_well_known_pairs_give_no_condition():
    assert evaluate_rules({"apiVersion": "v1", "kind": "Service"}, [complete()]) == []
    assert evaluate_rules(POD, [ConditionRule("Ready", "WellKnownConditions")]) == []


def test_a_broken_rule_does_not_stop_the_next():
    assert [found.reason for found in evaluate_rules(POD, [cel("("), complete()])] == [BROKEN, EVALUATED]


def test_an_internal_failure_is_reported_as_unknown():
    [evaluated] = evaluate_rules({**POD, "status": "not a map"}, [complete()])
    assert (evaluated.status, evaluated.reason) == ("Unknown", "ConditionRuleInternalError")


def test_the_rules_of_a_manifest_share_a_cost_limit():
    [evaluated] = evaluate_rules({"text": "x" * 5_000_000}, [cel(*["size(object.text) > 0"] * 30)])
    assert evaluated.message == "the expressions together exceed the cost limit of 10,000,000"


@pytest.mark.parametrize(
    ("name", "statuses", "expected"),
    [
        ("Complete", "True True", "True"),
        ("Complete", "True Unknown", "Unknown"),
        ("Complete", "True Unknown False", "False"),
        ("Progressing", "False False", "False"),
        ("Progressing", "False Unknown", "Unknown"),
        ("Progressing", "False Unknown True", "True"),
        ("Degraded", "False True", "True"),
    ],
)
def test_statuses_are_combined(name, statuses, expected):
    manifests = [[Condition(name, status, EVALUATED, "own")] for status in statuses.split()]
    message = f"Aggregated from {len(manifests)} manifest conditions"
    assert aggregate([[], *manifests]) == [Condition(name, expected, "ConditionRulesAggregated", message)]


def test_only_conditions_from_rules_are_aggregated():
    other = Condition("Complete", "False", "SomethingElse", "")
    aggregated = aggregate([[other], [Condition("Complete", "True", EVALUATED, "own")]])
    assert aggregated == [Condition("Complete", "True", "ConditionRulesAggregated", "own")]


def test_a_broken_progressing_rule_does_not_read_as_success():
    [aggregated] = aggregate([evaluate_rules(POD, [ConditionRule("Progressing", "CEL", ["object.typo"])])])
    assert (aggregated.status, aggregated.message) == ("Unknown", 'no such key: "typo"')
