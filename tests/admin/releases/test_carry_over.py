"""How what `apply` is given combines with what the release has."""

import pytest

from muster.admin.releases.carry_over import (
    HealthRuleChanges,
    TargetChanges,
    infer_namespace,
    merged_health_rules,
    merged_targets,
)
from muster.api.release import HealthRule, Targets
from muster.errors import MusterError, UsageError
from muster.kube.selectors import parse_selector

DEV, PROD = parse_selector("env=dev"), parse_selector("env=prod")
SCHEDULED = {"count": 2, "spread": "zone", "failover_after": "5m"}
BEFORE = Targets(selector=DEV, exclude=["west"], **SCHEDULED)
KINDS = {("apps", "Deployment"), ("a.example", "Widget"), ("b.example", "Widget"), ("", "Pod")}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (TargetChanges(Targets()), BEFORE),
        (TargetChanges(Targets(selector=PROD)), Targets(selector=PROD, **SCHEDULED)),
        (TargetChanges(Targets(["a", "b", "c"])), Targets(["a", "b", "c"], **SCHEDULED)),
        (TargetChanges(Targets(placement="p")), Targets(placement="p", failover_after="5m")),
        (TargetChanges(Targets(), all_clusters=True), Targets()),
        (TargetChanges(Targets(count=2), all_clusters=True), Targets(**SCHEDULED)),
        (TargetChanges(Targets(), no_count=True), Targets(selector=DEV, exclude=["west"])),
        (
            TargetChanges(Targets(count=3), no_spread=True, no_failover=True),
            Targets(selector=DEV, exclude=["west"], count=3),
        ),
    ],
)
def test_targets_change_only_as_far_as_they_are_given(changes, expected):
    assert merged_targets(BEFORE, changes) == expected


@pytest.mark.parametrize(
    ("before", "given", "cause"),
    [
        (Targets(placement="p"), Targets(count=1), "add -l or --all-clusters"),
        (Targets(), Targets(spread="zone"), "needs a count"),
        (Targets(), Targets(placement="p", count=1), "cannot go with"),
    ],
)
def test_targets_that_cannot_go_together_are_refused(before, given, cause):
    with pytest.raises(UsageError, match=cause):
        merged_targets(before, TargetChanges(given))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("shop/a", "?/a ?/new", "shop"),
        ("shop/a", "?/renamed", "shop"),
        ("shop/a system/b", "?/a system/b", "shop"),
        ("shop/a system/a", "?/a system/a", "shop"),
        ("shop/a system/b", "shop/a system/b", ""),
        ("/a", "/a ?/new", "default"),
        ("shop/a system/b", "?/a ?/b", None),
        ("shop/a system/a", "?/a", None),
        ("shop/a system/b", "?/renamed system/b", None),
    ],
)
def test_a_namespace_is_inferred_only_if_no_object_would_move(before, after, expected):
    def objects(text):
        return [("", "ConfigMap", *word.split("/")) for word in text.split()]

    assert infer_namespace(objects(before), objects(after), "?") == expected


def test_a_health_rule_replaces_only_its_own_expression():
    pod, deployment = HealthRule("Pod", "true"), HealthRule("Deployment", "1 > 0", "apps", "false")
    changes = HealthRuleChanges({"Deployment": "2 > 0"}, {"Pod": "3 > 0"})
    assert merged_health_rules([pod, deployment], changes, KINDS) == [
        HealthRule("Pod", "true", "", "3 > 0"),
        HealthRule("Deployment", "2 > 0", "apps", "false"),
    ]
    assert merged_health_rules([pod], HealthRuleChanges({}, {}, forget=True), KINDS) == []


@pytest.mark.parametrize(
    ("healthy", "failed", "cause"),
    [
        ({"Widget": "true"}, {}, "several groups"),
        ({"Deployment.app": "true"}, {}, "no object of that kind"),
        ({"Pod": "a =="}, {}, "not valid CEL"),
        ({}, {"Pod": "true"}, "needs a --health-rule"),
    ],
)
def test_a_health_rule_that_cannot_work_is_refused(healthy, failed, cause):
    with pytest.raises(MusterError, match=cause):
        merged_health_rules([], HealthRuleChanges(healthy, failed), KINDS)
