"""Judging a work from either agent's report."""

import msgspec
import pytest

from muster.api.reasons import work as reasons
from muster.api.work import WORK_SUMMARIES, WORKS, ManifestWork
from muster.rollout.engine import State
from muster.works.health import Expected, judge, summary_suffices
from muster.works.layout import configs
from tests.hub.replicasets.fleet import DEGRADED, HEALTHY, conditions
from tests.support import objects


def decoded(resource, body):
    return resource.decode(msgspec.json.encode(body))


PLAIN = {"Applied": True, "Available": True}


def work(reported, *manifests):
    entries = [{"resourceMeta": {"ordinal": 0}, "conditions": each} for each in manifests]
    status = {"conditions": reported, "resourceStatus": {"manifests": entries}}
    return msgspec.convert({"metadata": {"generation": 2}, "status": status}, ManifestWork)


def now(holds):
    return conditions(2, 500, **holds)


def broken(type):
    return [now({type: False})[0] | {"reason": "ConditionRuleExpressionError"}]


@pytest.mark.parametrize(
    ("reported", "state"),
    [
        ([], State.PROGRESSING),
        (now(HEALTHY), State.SUCCEEDED),
        (now(PLAIN), State.SUCCEEDED),
        (now({"Applied": True, "Progressing": False}), State.SUCCEEDED),
        (now(HEALTHY | {"Available": False, "Complete": True}), State.SUCCEEDED),
        (now({"Applied": True}), State.PROGRESSING),
        (now(HEALTHY | {"Available": False}), State.PROGRESSING),
        (now(HEALTHY | {"Progressing": True}), State.PROGRESSING),
        (now(HEALTHY | {"Progressing": "Unknown"}), State.PROGRESSING),
        (now(HEALTHY | {"Degraded": "Unknown"}), State.PROGRESSING),
        (conditions(1, **HEALTHY), State.PROGRESSING),
        (conditions(0, **HEALTHY), State.PROGRESSING),
        (conditions(1, **DEGRADED), State.PROGRESSING),
        (now(PLAIN) + conditions(1, Progressing=False), State.PROGRESSING),
        (now({"Applied": True}) + conditions(1, Available=True), State.PROGRESSING),
        (now(DEGRADED), State.FAILED),
        (now(HEALTHY | {"Degraded": True}), State.FAILED),
        (now(HEALTHY | {"Applied": False}), State.FAILED),
        (now(PLAIN) + broken("Progressing"), State.FAILED),
    ],
)
def test_health(reported, state):
    assert judge(work(reported)).state is state


def test_a_promised_rule_is_waited_for():
    assert judge(work(now(PLAIN)), Expected({"Progressing"})).state is State.PROGRESSING


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (now(HEALTHY), State.SUCCEEDED),
        (now(PLAIN | {"Degraded": True}), State.FAILED),
        (broken("Progressing"), State.FAILED),
        (broken("Degraded"), State.FAILED),
        (now(PLAIN) + broken("Complete"), State.SUCCEEDED),
        (conditions(1, Progressing=False), State.PROGRESSING),
    ],
)
def test_each_manifest_counts(second, state):
    assert judge(work(now(HEALTHY), now(HEALTHY), second), Expected({"Degraded"})).state is state


def test_a_delay_is_timed_from_its_condition():
    assert judge(work(now(HEALTHY | {"Progressing": True}))).since == 500


@pytest.mark.parametrize(
    ("reason", "message", "state"),
    [
        (reasons.REJECTED, "Timeout: connection refused", State.FAILED),
        (reasons.SERVER_UNAVAILABLE, 'Widget "a" is invalid: spec', State.PROGRESSING),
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
        manifestConfigs=configs(manifests, {("apps", "Deployment"): "deployments"}, judged=True),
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
        (judged(), State.SUCCEEDED),
        (judged(progressing="True"), State.PROGRESSING),
        (judged(progressing="True", degraded="True"), State.FAILED),
        (judged(reason="ConditionRuleExpressionError"), State.FAILED),
        (judged(progressing="Unknown", reason="ConditionRuleInvalid"), State.FAILED),
        (judged(generation=1), State.PROGRESSING),
        (judged(applied=1), State.PROGRESSING),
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
        ("rpc error: code = Unavailable desc = error reading from server: EOF", State.PROGRESSING),
        ("etcdserver: leader changed", State.PROGRESSING),
        ("storage is (re)initializing", State.PROGRESSING),
        ("the request has been made before all known HTTP paths have been installed", State.PROGRESSING),
        ("HTTP 502: Bad Gateway", State.PROGRESSING),
        ("etcdserver: request is too large", State.FAILED),
        ("rpc error: code = ResourceExhausted desc = trying to send message larger than max", State.FAILED),
        ('Deployment.apps "web" is invalid: spec.replicas: Invalid value: -1', State.FAILED),
        ("Timeout: request did not complete within requested timeout", State.PROGRESSING),
        (
            'Internal error occurred: failed calling webhook "a.example.com": connection refused',
            State.PROGRESSING,
        ),
        # The user's own fields and values must not pass for the server's words.
        (
            "failed to create typed patch object (a/b; v1): .spec.connectTimeout: field not declared",
            State.FAILED,
        ),
        (
            'Widget "a" is invalid: spec.connectTimeout: Invalid value: "x": Timeout: must be a number',
            State.FAILED,
        ),
        ('admission webhook "a" denied the request: connection refused is no valid note', State.FAILED),
        ('configmaps "too many requests" is forbidden: exceeded quota', State.FAILED),
    ],
)
def test_a_failing_server_is_waited_for_and_a_refusal_is_not(message, state, of_manifest):
    assert unapplied(message, of_manifest).state is state


@pytest.mark.parametrize("of_manifest", [True, False])
def test_a_denial_must_outlast_a_servers_start(of_manifest):
    denied = unapplied('deployments.apps is forbidden: User "agent" cannot create resource', of_manifest)
    assert (denied.state, denied.settle) == (State.FAILED, 10)
    assert unapplied('deployments.apps "web" is forbidden: exceeded quota', of_manifest).settle == 3
