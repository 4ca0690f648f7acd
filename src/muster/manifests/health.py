"""Checks whether a live object has reached the state that its spec asks for.

Degraded is reserved for failures that the object's own controller reports; whatever may still recover is
Progressing. Messages use counts and reasons, never a condition's free text, which often holds times and
would cause a status write on every change.

There is one table of checks. Muster's agent runs it directly, and `health_rules` emits it as CEL for any other agent.
"""

from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import Literal, NamedTuple

from muster.api.meta import Json
from muster.api.release import HEALTH
from muster.api.work import ConditionRule
from muster.manifests.expressions import OBJECT, Expression, Operand, annotation, as_expression, choice
from muster.manifests.kinds import is_custom

HealthState = Literal["Healthy", "Progressing", "Degraded"]

# Reasons that alternate during one failure fraction a message.
_CONTAINER_ERRORS = {
    "CrashLoopBackOff": "keeps crashing",
    "RunContainerError": "keeps crashing",
    "ErrImagePull": "cannot pull its image",
    "ImagePullBackOff": "cannot pull its image",
    "ErrImageNeverPull": "cannot pull its image",
    "InvalidImageName": "has an invalid image name",
    "CreateContainerConfigError": "cannot be created",
    "CreateContainerError": "cannot be created",
}


@dataclass(frozen=True, slots=True)
class ObjectHealth:
    state: HealthState
    message: str


class _Check(NamedTuple):
    """The first check whose test is true decides. A state of None means that the object has no health."""

    test: Expression
    state: HealthState | None
    message: Operand


def assess_health(obj: Json) -> ObjectHealth | None:
    """The object's health at its current generation, or None if no check applies to it."""
    check = next(check for check in _TABLE.get(_group_kind(obj), _ANY_KIND) if check.test.evaluate(obj))
    return ObjectHealth(check.state, as_expression(check.message).evaluate(obj)) if check.state else None


def is_finished(obj: Json) -> bool:
    """Whether this is a Job or Pod that has succeeded or failed."""
    test = _FINISHED.get(_group_kind(obj))
    return bool(test and test.evaluate(obj))


def health_rules(group: str, kind: str) -> list[ConditionRule]:
    """Rules that report as Progressing and Degraded what `assess_health` finds. Empty for a kind with no health."""
    if (group, kind) in _TABLE:
        return _rules((group, kind))
    return _rules(None) if is_custom(group) else []


@cache
def _rules(kind: tuple[str, str] | None) -> list[ConditionRule]:
    checks = _TABLE[kind] if kind else _ANY_KIND

    def is_in_state(*states: HealthState) -> list[str]:
        deciding = list(dropwhile(lambda check: check.state not in states, reversed(checks)))[::-1]
        return [choice(*((check.test, check.state in states) for check in deciding), otherwise=False).cel]

    message = choice(*((check.test, check.message) for check in checks[:-1]), otherwise=checks[-1].message)
    return [
        ConditionRule(
            "Progressing", "CEL", is_in_state("Progressing", "Degraded"), message_expression=message.cel
        ),
        ConditionRule("Degraded", "CEL", is_in_state("Degraded")),
    ]


def _group_kind(obj: Json) -> tuple[str, str]:
    return str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))


_field = OBJECT.field
_ALWAYS = as_expression(True)
_UNOBSERVED = "the latest change has not been observed yet"
_GENERATION = _field("metadata.generation", 0)
_CONDITIONS = _field("status.conditions", [], checked=list)
_PHASE = _field("status.phase", "")
_ON_DELETE = _field("spec.updateStrategy.type", "").equals("OnDelete")
_IGNORED = _Check(annotation(HEALTH).equals("ignore"), None, "not judged")
_DELETED = _Check(~_field("metadata.deletionTimestamp", "").equals(""), "Progressing", "being deleted")


def _condition(name: str) -> Expression:
    return _CONDITIONS.first(lambda item: item.field("type", "").equals(name))


def _has_condition(name: str, status: str = "True") -> Expression:
    return _CONDITIONS.any(
        lambda item: item.field("type", "").equals(name) & item.field("status", "").equals(status)
    )


def _reason_suffix(name: str) -> Expression:
    return _condition(name).field("reason", "").in_parentheses()


def _stale(report: Expression, path: str = "observedGeneration") -> Expression:
    """Whether a status or condition says that it describes an earlier generation."""
    return report.field(path, _GENERATION, checked=int) < _GENERATION


_STALE = _Check(_stale(OBJECT, "status.observedGeneration"), "Progressing", _UNOBSERVED)
_NOT_YET_OBSERVED = _Check(_field("status.observedGeneration", -1) < _GENERATION, "Progressing", _UNOBSERVED)


def _rollout(
    noun: str,
    *,
    desired: Expression,
    to_update: Expression,
    updated: Expression,
    existing: Expression,
    available: Expression,
    prefix_and_suffix: tuple[Expression, Expression] | None = None,
) -> list[_Check]:
    def fraction(part: Expression, whole: Expression, what: str) -> Expression:
        return part.text() + " of " + whole.text() + f" {noun} {what}"

    behind, surplus, ready = (
        updated < to_update,
        desired < existing,
        fraction(available, desired, "available"),
    )
    message = choice(
        (behind, fraction(updated, to_update, "updated")),
        (surplus, fraction(existing - desired, existing, "still to stop")),
        otherwise=ready,
    )
    if prefix_and_suffix:
        message = prefix_and_suffix[0] + message + prefix_and_suffix[1]
    return [
        _Check(behind | surplus | (available < desired), "Progressing", message),
        _Check(_ALWAYS, "Healthy", ready),
    ]


def _deployment() -> list[_Check]:
    desired = _field("spec.replicas", 1)
    timed_out = _condition("Progressing").field("reason", "").equals("ProgressDeadlineExceeded")
    return [
        _NOT_YET_OBSERVED,
        _Check(timed_out, "Degraded", "the rollout passed its progress deadline"),
        *_rollout(
            "replicas",
            desired=desired,
            to_update=desired,
            updated=_field("status.updatedReplicas", 0),
            existing=_field("status.replicas", 0),
            available=_field("status.availableReplicas", 0),
            prefix_and_suffix=(
                choice((_field("spec.paused", False), "paused: "), otherwise=""),
                _reason_suffix("ReplicaFailure"),
            ),
        ),
    ]


def _stateful_set() -> list[_Check]:
    desired, partition = _field("spec.replicas", 1), _field("spec.updateStrategy.rollingUpdate.partition", 0)
    return [
        _NOT_YET_OBSERVED,
        *_rollout(
            "replicas",
            desired=desired,
            to_update=choice((_ON_DELETE, 0), otherwise=desired - partition),
            updated=_field("status.updatedReplicas", 0),
            existing=_field("status.replicas", 0),
            # Older clusters do not report availableReplicas.
            available=_field("status.availableReplicas", _field("status.readyReplicas", 0)),
        ),
    ]


def _daemon_set() -> list[_Check]:
    desired = _field("status.desiredNumberScheduled", 0)
    return [
        _NOT_YET_OBSERVED,
        *_rollout(
            "pods",
            desired=desired,
            to_update=choice((_ON_DELETE, 0), otherwise=desired),
            updated=_field("status.updatedNumberScheduled", 0),
            existing=_field("status.currentNumberScheduled", 0),
            available=_field("status.numberAvailable", 0),
        ),
    ]


def _job() -> list[_Check]:
    waiting = choice((_field("spec.suspend", False), "suspended"), otherwise="not complete yet")
    return [
        # FailureTarget comes first, while the pods are still stopping.
        *(
            _Check(_has_condition(name), "Degraded", "failed" + _reason_suffix(name))
            for name in ("Failed", "FailureTarget")
        ),
        _Check(_has_condition("Complete"), "Healthy", "complete"),
        _Check(_ALWAYS, "Progressing", waiting),
    ]


def _pod() -> list[_Check]:
    def error_of(container: Expression) -> Expression:
        return container.field("state.waiting.reason", "").lookup_in(_CONTAINER_ERRORS)

    def is_failing(container: Expression) -> Expression:
        return ~error_of(container).equals("")

    containers = _field("status.initContainerStatuses", []) + _field("status.containerStatuses", [])
    failing = containers.first(is_failing)
    return [
        _STALE,
        _Check(_PHASE.equals("Succeeded"), "Healthy", "complete"),
        _Check(_PHASE.equals("Failed"), "Degraded", "failed" + _field("status.reason", "").in_parentheses()),
        _Check(
            containers.any(is_failing),
            "Degraded",
            "container " + failing.field("name", "") + " " + error_of(failing),
        ),
        _Check(
            _has_condition("PodScheduled", "False"),
            "Progressing",
            "not scheduled" + _reason_suffix("PodScheduled"),
        ),
        *_readiness(),
    ]


def _readiness() -> list[_Check]:
    return [
        _Check(_stale(_condition("Ready")), "Progressing", _UNOBSERVED),
        _Check(_has_condition("Ready"), "Healthy", "ready"),
        _Check(_ALWAYS, "Progressing", "not ready" + _reason_suffix("Ready")),
    ]


_VOLUME_CLAIM = [
    _Check(_PHASE.equals("Bound"), "Healthy", "bound"),
    _Check(_PHASE.equals("Lost"), "Degraded", "its volume is lost"),
    _Check(_ALWAYS, "Progressing", "not bound yet"),
]
_CRD = [
    _Check(
        _has_condition("NamesAccepted", "False"),
        "Degraded",
        "its names are not accepted" + _reason_suffix("NamesAccepted"),
    ),
    _Check(_has_condition("Established"), "Healthy", "established"),
    _Check(_ALWAYS, "Progressing", "not established yet"),
]
_TABLE = {
    kind: [_IGNORED, _DELETED, *checks]
    for kind, checks in {
        ("apps", "Deployment"): _deployment(),
        ("apps", "StatefulSet"): _stateful_set(),
        ("apps", "DaemonSet"): _daemon_set(),
        ("batch", "Job"): _job(),
        ("", "Pod"): _pod(),
        ("", "PersistentVolumeClaim"): _VOLUME_CLAIM,
        ("apiextensions.k8s.io", "CustomResourceDefinition"): _CRD,
    }.items()
}
_ANY_KIND = [
    _IGNORED,
    _Check(_condition("Ready").field("type", "").equals(""), None, "nothing to judge"),
    _DELETED,
    _STALE,
    _Check(
        _has_condition("Stalled") & ~_stale(_condition("Stalled")),
        "Degraded",
        "stalled" + _reason_suffix("Stalled"),
    ),
    *_readiness(),
]
_FINISHED = {
    ("batch", "Job"): _has_condition("Complete") | _has_condition("Failed"),
    ("", "Pod"): _PHASE.equals("Succeeded") | _PHASE.equals("Failed"),
}
