"""Judging a work from either agent's report."""

import msgspec
import pytest

from muster.api.reasons import work as reasons
from muster.api.work import WORK_SUMMARIES, WORKS, ManifestWork
from muster.rollout.engine import RolloutState
from muster.works.health import Expected, judge, summary_suffices
from muster.works.layout import manifest_configs
from tests.hub.replicasets.fleet import DEGRADED, HEALTHY, conditions
from tests.support import objects


def decoded(resource, body):
    return resource.decode(msgspec.json.encode(body))


PLAIN = {"Applied": True, "Available": True}


def work(reported, *manifests):
    entries = [{"resourceMeta": {"ordinal": 0}, "conditions": entry} for entry in manifests]
    status = {"conditions": reported, "resourceStatus": {"manifests": entries}}
    return msgspec.convert({"metadata": {"generation": 2}, "status": status}, ManifestWork)


def now(holds):
    return conditions(2, 500, **holds)


def broken(type):
    return [now({type: False})[0] | {"reason": "ConditionRuleExpressionError"}]


@pytest.mark.parametrize(
    ("reported", "state"),
    [
        ([], RolloutState.PROGRESSING),
        (now(HEALTHY), RolloutState.SUCCEEDED),
        (now(PLAIN), RolloutState.SUCCEEDED),
        (now({"Applied": True, "Progressing": False}), RolloutState.SUCCEEDED),
        (now(HEALTHY | {"Available": False, "Complete": True}), RolloutState.SUCCEEDED),
        (now({"Applied": True}), RolloutState.PROGRESSING),
        (now(HEALTHY | {"Available": False}), RolloutState.PROGRESSING),
        (now(HEALTHY | {"Progressing": True}), RolloutState.PROGRESSING),
        (now(HEALTHY | {"Progressing": "Unknown"}), RolloutState.PROGRESSING),
        (now(HEALTHY | {"Degraded": "Unknown"}), RolloutState.PROGRESSING),
        (conditions(1, **HEALTHY), RolloutState.PROGRESSING),
        (conditions(0, **HEALTHY), RolloutState.PROGRESSING),
        (conditions(1, **DEGRADED), RolloutState.PROGRESSING),
        (now(PLAIN) + conditions(1, Progressing=False), RolloutState.PROGRESSING),
        (now({"Applied": True}) + conditions(1, Available=True), RolloutState.PROGRESSING),
        (now(DEGRADED), RolloutState.FAILED),
        (now(HEALTHY | {"Degraded": True}), RolloutState.FAILED),
        (now(HEALTHY | {"Applied": False}), RolloutState.FAILED),
        (now(PLAIN) + broken("Progressing"), RolloutState.FAILED),
    ],
)
def test_health(reported, state):
    assert judge(work(reported)).state is state


def test_a_promised_rule_is_waited_for():
    assert judge(work(now(PLAIN)), Expected({"Progressing"})).state is RolloutState.PROGRESSING


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (now(HEALTHY), RolloutState.SUCCEEDED),
        (now(PLAIN | {"Degraded": True}), RolloutState.FAILED),
        (broken("Progressing"), RolloutState.FAILED),
        (broken("Degraded"), RolloutState.FAILED),
        (now(PLAIN) + broken("Complete"), RolloutState.SUCCEEDED),
        (conditions(1, Progressing=False), RolloutState.PROGRESSING),
    ],
)
def test_each_manifest_counts(second, state):
    assert judge(work(now(HEALTHY), now(HEALTHY), second), Expected({"Degraded"})).state is state


def test_a_delay_is_timed_from_its_condition():
    assert judge(work(now(HEALTHY | {"Progressing": True}))).since == 500


@pytest.mark.parametrize(
    ("reason", "message", "state"),
    [
        (reasons.REJECTED, "Timeout: connection refused", RolloutState.FAILED),
        (reasons.SERVER_UNAVAILABLE, 'Widget "a" is invalid: spec', RolloutState.PROGRESSING),
    ],
)
def test_a_reported_reason_decides_whatever_the_message_says(reason, message, state):
    applied, failed = now({"Applied": False, "ApplyFailed": True})
    health = judge(work([applied | {"message": message}, failed | {"reason": reason}]))
    assert (health.state, health.reason) == (state, reason)


def judged(progressing="False", degraded="False", reason="ConditionRuleEvaluated", generation=2, applied=2):
    """A work of one Deployment, as OCM's agent reports it."""
    manifests = [objects.deployment("web", "shop")]
    ruled = conditions(generation, Progressing=progressing, Degraded=degraded)
    meta = {"ordinal": 0, "group": "apps", "kind": "Deployment", "resource": "deployments", "name": "web"}
    said = [*conditions(applied, Applied=True, Available=True), *(x | {"reason": reason} for x in ruled)]
    body = objects.work(
        "w",
        "c",
        manifests,
        manifestConfigs=manifest_configs(
            manifests, {("apps", "Deployment"): "deployments"}, with_health_rules=True
        ),
    )
    body["metadata"]["generation"] = 2
    summary = [
        x | {"reason": "ConditionRulesAggregated"}
        for x in conditions(applied, Applied=True, Progressing=False)
    ]
    return body | {
        "status": {
            "conditions": summary,
            "resourceStatus": {"manifests": [{"resourceMeta": meta, "conditions": said}]},
        }
    }


@pytest.mark.parametrize(
    ("report", "state"),
    [
        (judged(), RolloutState.SUCCEEDED),
        (judged(progressing="True"), RolloutState.PROGRESSING),
        (judged(progressing="True", degraded="True"), RolloutState.FAILED),
        (judged(reason="ConditionRuleExpressionError"), RolloutState.FAILED),
        (judged(progressing="Unknown", reason="ConditionRuleInvalid"), RolloutState.FAILED),
        (judged(generation=1), RolloutState.PROGRESSING),
        (judged(applied=1), RolloutState.PROGRESSING),
    ],
)
def test_a_rule_error_or_a_stale_generation_is_never_success(report, state):
    summary = decoded(WORK_SUMMARIES, report)
    assert judge(summary if summary_suffices(summary) else decoded(WORKS, report)).state is state


def unapplied(message, of_manifest):
    report = judged()
    report["status"]["conditions"] = said = [conditions(2, Applied=False)[0] | {"message": message}]
    if of_manifest:
        report["status"]["resourceStatus"]["manifests"][0]["conditions"] = said
    return judge(decoded(WORKS, report), Expected(custom_kinds=True))


@pytest.mark.parametrize("of_manifest", [True, False])
@pytest.mark.parametrize(
    ("message", "state"),
    [
        ("rpc error: code = Unavailable desc = error reading from server: EOF", RolloutState.PROGRESSING),
        ("etcdserver: leader changed", RolloutState.PROGRESSING),
        ("storage is (re)initializing", RolloutState.PROGRESSING),
        (
            "the request has been made before all known HTTP paths have been installed",
            RolloutState.PROGRESSING,
        ),
        ("HTTP 502: Bad Gateway", RolloutState.PROGRESSING),
        ("etcdserver: request is too large", RolloutState.FAILED),
        (
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max",
            RolloutState.FAILED,
        ),
        ('Deployment.apps "web" is invalid: spec.replicas: Invalid value: -1', RolloutState.FAILED),
        ("Timeout: request did not complete within requested timeout", RolloutState.PROGRESSING),
        (
            'Internal error occurred: failed calling webhook "a.example.com": connection refused',
            RolloutState.PROGRESSING,
        ),
        # The user's own fields and values must not pass for the server's words.
        (
            "failed to create typed patch object (a/b; v1): .spec.connectTimeout: field not declared",
            RolloutState.FAILED,
        ),
        (
            'Widget "a" is invalid: spec.connectTimeout: Invalid value: "x": Timeout: must be a number',
            RolloutState.FAILED,
        ),
        (
            'admission webhook "a" denied the request: connection refused is no valid note',
            RolloutState.FAILED,
        ),
        ('configmaps "too many requests" is forbidden: exceeded quota', RolloutState.FAILED),
    ],
)
def test_a_failing_server_is_waited_for_and_a_refusal_is_not(message, state, of_manifest):
    assert unapplied(message, of_manifest).state is state


@pytest.mark.parametrize("of_manifest", [True, False])
def test_a_denial_must_outlast_a_servers_start(of_manifest):
    denied = unapplied('deployments.apps is forbidden: User "agent" cannot create resource', of_manifest)
    assert (denied.state, denied.settle) == (RolloutState.FAILED, 10)
    assert unapplied('deployments.apps "web" is forbidden: exceeded quota', of_manifest).settle == 3
