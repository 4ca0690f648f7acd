"""Pure: turns a release's own health rules into a work's condition rules."""

from collections.abc import Sequence

from muster.api.meta import Json
from muster.api.release import HealthRule
from muster.api.work import DEGRADED, PROGRESSING
from muster.errors import MusterError
from muster.formats.cel import CompileError, Dialect, compile_expression
from muster.manifests.kinds import group_kind
from muster.works.layout import Plurals


def check(rules: Sequence[HealthRule]) -> None:
    for rule in rules:
        for expression in filter(None, (rule.healthy_when, rule.failed_when)):
            try:
                compile_expression(expression, Dialect.RULE)
            except CompileError as error:
                raise MusterError(f"the health rule for {rule.kind} is not valid CEL: {error}") from None


def rule_configs(rules: Sequence[HealthRule], manifests: Sequence[Json], plurals: Plurals) -> list[Json]:
    """They go before the built-in ones, since the first config that has rules counts."""
    kinds = set(map(group_kind, manifests))
    return [
        _config(rule, plurals[rule.group, rule.kind]) for rule in rules if (rule.group, rule.kind) in kinds
    ]


def _config(rule: HealthRule, plural: str) -> Json:
    tests = [
        (PROGRESSING, f"!({rule.healthy_when}\n)", f"waiting until {rule.healthy_when}"),
        (
            DEGRADED,
            rule.failed_when or "false",
            f"it has failed, as {rule.failed_when}" if rule.failed_when else "",
        ),
    ]
    return {
        "resourceIdentifier": {"group": rule.group, "resource": plural, "namespace": "*", "name": "*"},
        "conditionRules": [
            {"condition": type, "type": "CEL", "celExpressions": [test]} | ({"message": text} if text else {})
            for type, test, text in tests
        ],
        "feedbackScrapeType": "Watch",
    }
