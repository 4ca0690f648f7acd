"""Checks whether a live object has reached the state that its spec asks for.

The checks follow the conventions that kstatus describes. An object that waits on purpose is Healthy, and one that its
controller has not observed is not. Degraded is reserved for failures that the object's own controller reports;
whatever may still recover is Progressing. Messages use counts and reasons, never a condition's free text, which
often holds times and would cause a status write on every change.

There is one table of checks. Muster's agent runs it directly, and `health_rules` emits it as CEL for any other agent.
Two checks are only a best guess from the object alone, which Muster's agent settles with a `HealthContext`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import Literal, NamedTuple

from muster.api.meta import Json
from muster.api.release import HEALTH
from muster.api.work import ConditionRule
from muster.manifests.expressions import OBJECT, Expression, Operand, annotation, as_expression, choice, label
from muster.manifests.kinds import is_custom
from muster.manifests.status_evidence import (
    NO_REPORT,
    READINESS_TYPES,
    ExpectedStatus,
    may_stay_without_status,
)

HealthState = Literal["Healthy", "Progressing", "Degraded"]
ContextKind = Literal["StorageClass", "CustomResourceDefinition"]

# Reasons that alternate during one failure share a message.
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


@dataclass(frozen=True, slots=True)
class HealthContext:
    """What the object that `needed_context` names says about the one that is judged."""

    unreadable: bool = False
    binding_mode: str = ""  # Of a claim's StorageClass. Empty if that does not exist.
    expected_status: ExpectedStatus | None = None  # By a custom resource's CRD.


class _Check(NamedTuple):
    """The first check whose test is true decides. A state of None means that the object has no health."""

    test: Expression
    state: HealthState | None
    message: Operand
    unless: ContextKind | None = None  # The related object that can overrule it.


def assess_health(obj: Json, context: HealthContext | None = None) -> ObjectHealth | None:
    """The object's health at its current generation, or None if there is nothing to wait for."""
    check = _deciding_check(obj)
    if context and check.unless and (awaited := _still_awaited(obj, check.unless, context)):
        return ObjectHealth("Progressing", awaited)
    return ObjectHealth(check.state, as_expression(check.message).evaluate(obj)) if check.state else None


def needed_context(obj: Json) -> ContextKind | None:
    """The kind of the related object on which this one's health depends in its present state, if any."""
    kind = _deciding_check(obj).unless
    if kind == "CustomResourceDefinition" and (
        not is_custom(_group_kind(obj)[0]) or may_stay_without_status(obj)
    ):
        return None
    return kind


def _deciding_check(obj: Json) -> _Check:
    kind = _group_kind(obj)
    return next(check for check in _checks(kind if kind in _TABLE else None) if check.test.evaluate(obj))


@cache
def _checks(kind: tuple[str, str] | None) -> list[_Check]:
    return [_IGNORED, _DELETED, *_TABLE[kind]()] if kind else _ANY_KIND


def _still_awaited(obj: Json, kind: ContextKind, context: HealthContext) -> str:
    if context.unreadable:
        return f"its {kind} cannot be read"
    if kind == "CustomResourceDefinition":
        return context.expected_status.missing_from(obj) if context.expected_status else ""
    if context.binding_mode == "WaitForFirstConsumer":
        return ""
    return _UNBOUND if context.binding_mode else f"{_UNBOUND}, and its StorageClass does not exist"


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
    checks = _checks(kind)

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
_NOTHING_TO_JUDGE = "nothing to judge"
_UNBOUND = "not bound yet"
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
    suffix: Expression | None = None,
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
    if suffix:
        message += suffix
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
        _Check(_field("spec.paused", False), "Healthy", "paused"),
        *_rollout(
            "replicas",
            desired=desired,
            to_update=desired,
            updated=_field("status.updatedReplicas", 0),
            existing=_field("status.replicas", 0),
            available=_field("status.availableReplicas", 0),
            suffix=_reason_suffix("ReplicaFailure"),
        ),
    ]


def _replica_set() -> list[_Check]:
    desired, existing = _field("spec.replicas", 1), _field("status.replicas", 0)
    return [
        _NOT_YET_OBSERVED,
        *_rollout(
            "replicas",
            desired=desired,
            to_update=as_expression(0),  # It never replaces a pod.
            updated=existing,
            existing=existing,
            available=_field("status.availableReplicas", 0),
            suffix=_reason_suffix("ReplicaFailure"),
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
    # Kueue suspends a Job that is meant to run, until there is room for it.
    suspended = _field("spec.suspend", False) & label("kueue.x-k8s.io/queue-name").equals("")
    return [
        # FailureTarget comes first, while the pods are still stopping.
        *(
            _Check(_has_condition(name), "Degraded", "failed" + _reason_suffix(name))
            for name in ("Failed", "FailureTarget")
        ),
        _Check(_has_condition("Complete"), "Healthy", "complete"),
        _Check(suspended & _field("status.active", 0).equals(0), "Healthy", "suspended"),
        _Check(_ALWAYS, "Progressing", "not complete yet"),
    ]


def _pod() -> list[_Check]:
    def error_of(container: Expression) -> Expression:
        return container.field("state.waiting.reason", "").lookup_in(_CONTAINER_ERRORS)

    def is_failing(container: Expression) -> Expression:
        return ~error_of(container).equals("")

    containers = _field("status.initContainerStatuses", []) + _field("status.containerStatuses", [])
    failing = containers.first(is_failing)
    return [
        _Check(~_field("spec.schedulingGates", []).equals([]), "Healthy", "held by its scheduling gates"),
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
        _Check(_stale(_condition("Ready")), "Progressing", _UNOBSERVED),
        *_until_true("Ready"),
    ]


def _until_true(name: str) -> list[_Check]:
    return [
        _Check(_has_condition(name), "Healthy", name.lower()),
        _Check(_ALWAYS, "Progressing", f"not {name.lower()}" + _reason_suffix(name)),
    ]


def _volume_claim() -> list[_Check]:
    # The volume controller names the provisioner as soon as there is a volume to make, and the scheduler names the
    # node once there is a consumer. A claim with a class and neither of them has most likely no consumer yet.
    untouched = (
        annotation("volume.kubernetes.io/storage-provisioner")
        + annotation("volume.beta.kubernetes.io/storage-provisioner")
        + annotation("volume.kubernetes.io/selected-node")
        + _field("spec.volumeName", "")
    ).equals("")
    has_class = ~_field("spec.storageClassName", "").equals("")
    return [
        _Check(_PHASE.equals("Bound"), "Healthy", "bound"),
        _Check(_PHASE.equals("Lost"), "Degraded", "its volume is lost"),
        _Check(has_class & untouched, "Healthy", "waiting for its first consumer", unless="StorageClass"),
        _Check(_ALWAYS, "Progressing", _UNBOUND),
    ]


def _service() -> list[_Check]:
    addresses = _field("status.loadBalancer.ingress", []) + _field("spec.externalIPs", [])
    return [
        _Check(~_field("spec.type", "").equals("LoadBalancer"), None, _NOTHING_TO_JUDGE),
        _Check(addresses.equals([]), "Progressing", "its load balancer has no address yet"),
        _Check(_ALWAYS, "Healthy", "it has an address"),
    ]


def _by_conventions(*readiness: str) -> list[_Check]:
    """The checks for a kind that says through conditions of these types whether it works."""

    def is_readiness(item: Expression) -> Expression:
        return item.field("type", "").is_one_of(*readiness)

    def is_unmet(item: Expression) -> Expression:
        return is_readiness(item) & ~item.field("status", "").equals("True")

    def is_stalled(item: Expression) -> Expression:
        return (
            item.field("type", "").equals("Stalled") & item.field("status", "").equals("True") & ~_stale(item)
        )

    def names_this_generation(report: Expression, path: str = "observedGeneration") -> Expression:
        return report.field(path, -1).equals(_GENERATION)

    # Controllers leave other conditions as they last set them, so an old one counts only if nothing is newer.
    only_old_reports = (
        _CONDITIONS.any(_stale)
        & ~_CONDITIONS.any(names_this_generation)
        & ~names_this_generation(OBJECT, "status.observedGeneration")
    )
    stale_readiness = _CONDITIONS.any(lambda item: is_readiness(item) & _stale(item))
    unmet, wording = _CONDITIONS.first(is_unmet), {name: f"not {name.lower()}" for name in readiness}
    return [
        _Check(_CONDITIONS.any(is_stalled) & ~_STALE.test, "Degraded", "stalled" + _reason_suffix("Stalled")),
        # Before the generation, because a controller may not look at a suspended object at all.
        _Check(_field("spec.suspend", False).equals(True), "Healthy", "suspended"),
        _Check(_field("spec.paused", False).equals(True), "Healthy", "paused"),
        _Check(_STALE.test | stale_readiness, "Progressing", _UNOBSERVED),
        _Check(
            _CONDITIONS.any(is_unmet),
            "Progressing",
            unmet.field("type", "").lookup_in(wording) + unmet.field("reason", "").in_parentheses(),
        ),
        _Check(_has_condition("Reconciling"), "Progressing", "reconciling"),
        _Check(_CONDITIONS.any(is_readiness), "Healthy", "ready"),
        _Check(only_old_reports, "Progressing", _UNOBSERVED),
    ]


def _always_reporting(*readiness: str) -> list[_Check]:
    """For well-known custom kinds, so that an agent which cannot read their CRD also waits for a first report."""
    return [*_by_conventions(*readiness), _Check(_ALWAYS, "Progressing", NO_REPORT)]


_VOLUME = [
    _Check(_PHASE.equals("Failed"), "Degraded", "it could not be reclaimed"),
    _Check(_ALWAYS, None, _NOTHING_TO_JUDGE),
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
# Each kind's checks are built when first needed, because all of them together would cost an agent half a MiB.
_TABLE: dict[tuple[str, str], Callable[[], list[_Check]]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _volume_claim,
    ("", "PersistentVolume"): lambda: _VOLUME,
    ("", "Service"): _service,
    ("", "Namespace"): lambda: [_Check(_ALWAYS, None, _NOTHING_TO_JUDGE)],
    ("policy", "PodDisruptionBudget"): lambda: [_NOT_YET_OBSERVED, _Check(_ALWAYS, "Healthy", "observed")],
    ("apiregistration.k8s.io", "APIService"): lambda: _until_true("Available"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): lambda: _CRD,
    ("gateway.networking.k8s.io", "Gateway"): lambda: _always_reporting("Accepted", "Programmed"),
    ("gateway.networking.k8s.io", "GatewayClass"): lambda: _always_reporting("Accepted"),
    ("cert-manager.io", "Certificate"): lambda: _always_reporting("Ready"),
    ("cert-manager.io", "Issuer"): lambda: _always_reporting("Ready"),
    ("cert-manager.io", "ClusterIssuer"): lambda: _always_reporting("Ready"),
    ("external-secrets.io", "ExternalSecret"): lambda: _always_reporting("Ready"),
}
_ANY_KIND = [
    _IGNORED,
    _DELETED,
    *_by_conventions(*READINESS_TYPES),
    _Check(_ALWAYS, None, _NOTHING_TO_JUDGE, unless="CustomResourceDefinition"),
]
_FINISHED = {
    ("batch", "Job"): _has_condition("Complete") | _has_condition("Failed"),
    ("", "Pod"): _PHASE.equals("Succeeded") | _PHASE.equals("Failed"),
}
