"""Judges whether a live object has reached the state that its spec asks for.

Degraded is kept for failures that the object's own controller reports; whatever may still come right is
Progressing. Messages use counts and reasons, never a condition's free text, which often holds times and
would cause a status write on every change.

There is one table. Muster's agent runs it directly, and `health_rules` spells it as CEL for any other agent.
"""

from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import Literal, NamedTuple

from muster.api.meta import Json
from muster.api.release import HEALTH
from muster.api.work import ConditionRule
from muster.manifests.kinds import is_custom
from muster.manifests.terms import OBJECT, Term, Value, annotation, choice, term

State = Literal["Healthy", "Progressing", "Degraded"]

# Reasons that alternate while one fault lasts share a message.
_CONTAINER_FAULTS = {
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
class Health:
    state: State
    message: str


class _Row(NamedTuple):
    """The first row whose test holds decides. A state of None means that there is nothing to judge."""

    test: Term
    state: State | None
    message: Value


def judge(obj: Json) -> Health | None:
    """The object's health at its current generation, or None if it has nothing to judge."""
    row = next(row for row in _TABLE.get(_group_kind(obj), _ANY_KIND) if row.test.of(obj))
    return Health(row.state, term(row.message).of(obj)) if row.state else None


def finished(obj: Json) -> bool:
    """Whether this is a Job or Pod that has ended, well or badly."""
    test = _FINISHED.get(_group_kind(obj))
    return bool(test and test.of(obj))


def health_rules(group: str, kind: str) -> list[ConditionRule]:
    """Rules that report as Progressing and Degraded what `judge` finds. None for a kind with no health."""
    if (group, kind) in _TABLE:
        return _rules((group, kind))
    return _rules(None) if is_custom(group) else []


@cache
def _rules(kind: tuple[str, str] | None) -> list[ConditionRule]:
    rows = _TABLE[kind] if kind else _ANY_KIND

    def among(*states: State) -> list[str]:
        deciding = list(dropwhile(lambda row: row.state not in states, reversed(rows)))[::-1]
        return [choice(*((row.test, row.state in states) for row in deciding), otherwise=False).cel]

    message = choice(*((row.test, row.message) for row in rows[:-1]), otherwise=rows[-1].message)
    return [
        ConditionRule("Progressing", "CEL", among("Progressing", "Degraded"), message_expression=message.cel),
        ConditionRule("Degraded", "CEL", among("Degraded")),
    ]


def _group_kind(obj: Json) -> tuple[str, str]:
    return str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))


_field = OBJECT.field
_ALWAYS = term(True)
_UNOBSERVED = "the latest change has not been observed yet"
_GENERATION = _field("metadata.generation", 0)
_CONDITIONS = _field("status.conditions", [], checked=list)
_PHASE = _field("status.phase", "")
_ON_DELETE = _field("spec.updateStrategy.type", "").equals("OnDelete")
_IGNORED = _Row(annotation(HEALTH).equals("ignore"), None, "not judged")
_DELETED = _Row(~_field("metadata.deletionTimestamp", "").equals(""), "Progressing", "being deleted")


def _condition(name: str) -> Term:
    return _CONDITIONS.first(lambda x: x.field("type", "").equals(name))


def _is(name: str, status: str = "True") -> Term:
    return _CONDITIONS.any(lambda x: x.field("type", "").equals(name) & x.field("status", "").equals(status))


def _why(name: str) -> Term:
    return _condition(name).field("reason", "").bracketed()


def _stale(report: Term, path: str = "observedGeneration") -> Term:
    """Whether a status or condition says that it describes an earlier generation."""
    return report.field(path, _GENERATION, checked=int) < _GENERATION


_STALE = _Row(_stale(OBJECT, "status.observedGeneration"), "Progressing", _UNOBSERVED)
_NOT_YET_SEEN = _Row(_field("status.observedGeneration", -1) < _GENERATION, "Progressing", _UNOBSERVED)


def _rollout(
    noun: str,
    *,
    wanted: Term,
    to_update: Term,
    updated: Term,
    existing: Term,
    available: Term,
    around: tuple[Term, Term] | None = None,
) -> list[_Row]:
    def share(part: Term, whole: Term, what: str) -> Term:
        return part.text() + " of " + whole.text() + f" {noun} {what}"

    behind, surplus, ready = updated < to_update, wanted < existing, share(available, wanted, "available")
    message = choice(
        (behind, share(updated, to_update, "updated")),
        (surplus, share(existing - wanted, existing, "still to stop")),
        otherwise=ready,
    )
    if around:
        message = around[0] + message + around[1]
    return [
        _Row(behind | surplus | (available < wanted), "Progressing", message),
        _Row(_ALWAYS, "Healthy", ready),
    ]


def _deployment() -> list[_Row]:
    wanted = _field("spec.replicas", 1)
    late = _condition("Progressing").field("reason", "").equals("ProgressDeadlineExceeded")
    return [
        _NOT_YET_SEEN,
        _Row(late, "Degraded", "the rollout passed its progress deadline"),
        *_rollout(
            "replicas",
            wanted=wanted,
            to_update=wanted,
            updated=_field("status.updatedReplicas", 0),
            existing=_field("status.replicas", 0),
            available=_field("status.availableReplicas", 0),
            around=(choice((_field("spec.paused", False), "paused: "), otherwise=""), _why("ReplicaFailure")),
        ),
    ]


def _stateful_set() -> list[_Row]:
    wanted, held_back = _field("spec.replicas", 1), _field("spec.updateStrategy.rollingUpdate.partition", 0)
    return [
        _NOT_YET_SEEN,
        *_rollout(
            "replicas",
            wanted=wanted,
            to_update=choice((_ON_DELETE, 0), otherwise=wanted - held_back),
            updated=_field("status.updatedReplicas", 0),
            existing=_field("status.replicas", 0),
            # Older clusters do not report availableReplicas.
            available=_field("status.availableReplicas", _field("status.readyReplicas", 0)),
        ),
    ]


def _daemon_set() -> list[_Row]:
    wanted = _field("status.desiredNumberScheduled", 0)
    return [
        _NOT_YET_SEEN,
        *_rollout(
            "pods",
            wanted=wanted,
            to_update=choice((_ON_DELETE, 0), otherwise=wanted),
            updated=_field("status.updatedNumberScheduled", 0),
            existing=_field("status.currentNumberScheduled", 0),
            available=_field("status.numberAvailable", 0),
        ),
    ]


def _job() -> list[_Row]:
    waiting = choice((_field("spec.suspend", False), "suspended"), otherwise="not complete yet")
    return [
        # FailureTarget comes first, while the pods are still stopping.
        *(_Row(_is(name), "Degraded", "failed" + _why(name)) for name in ("Failed", "FailureTarget")),
        _Row(_is("Complete"), "Healthy", "complete"),
        _Row(_ALWAYS, "Progressing", waiting),
    ]


def _pod() -> list[_Row]:
    def fault(container: Term) -> Term:
        return container.field("state.waiting.reason", "").looked_up(_CONTAINER_FAULTS)

    def is_faulty(container: Term) -> Term:
        return ~fault(container).equals("")

    containers = _field("status.initContainerStatuses", []) + _field("status.containerStatuses", [])
    faulty = containers.first(is_faulty)
    return [
        _STALE,
        _Row(_PHASE.equals("Succeeded"), "Healthy", "complete"),
        _Row(_PHASE.equals("Failed"), "Degraded", "failed" + _field("status.reason", "").bracketed()),
        _Row(
            containers.any(is_faulty),
            "Degraded",
            "container " + faulty.field("name", "") + " " + fault(faulty),
        ),
        _Row(_is("PodScheduled", "False"), "Progressing", "not scheduled" + _why("PodScheduled")),
        *_readiness(),
    ]


def _readiness() -> list[_Row]:
    return [
        _Row(_stale(_condition("Ready")), "Progressing", _UNOBSERVED),
        _Row(_is("Ready"), "Healthy", "ready"),
        _Row(_ALWAYS, "Progressing", "not ready" + _why("Ready")),
    ]


_CLAIM = [
    _Row(_PHASE.equals("Bound"), "Healthy", "bound"),
    _Row(_PHASE.equals("Lost"), "Degraded", "its volume is lost"),
    _Row(_ALWAYS, "Progressing", "not bound yet"),
]
_DEFINITION = [
    _Row(_is("NamesAccepted", "False"), "Degraded", "its names are not accepted" + _why("NamesAccepted")),
    _Row(_is("Established"), "Healthy", "established"),
    _Row(_ALWAYS, "Progressing", "not established yet"),
]
_TABLE = {
    kind: [_IGNORED, _DELETED, *rows]
    for kind, rows in {
        ("apps", "Deployment"): _deployment(),
        ("apps", "StatefulSet"): _stateful_set(),
        ("apps", "DaemonSet"): _daemon_set(),
        ("batch", "Job"): _job(),
        ("", "Pod"): _pod(),
        ("", "PersistentVolumeClaim"): _CLAIM,
        ("apiextensions.k8s.io", "CustomResourceDefinition"): _DEFINITION,
    }.items()
}
_ANY_KIND = [
    _IGNORED,
    _Row(_condition("Ready").field("type", "").equals(""), None, "nothing to judge"),
    _DELETED,
    _STALE,
    _Row(_is("Stalled") & ~_stale(_condition("Stalled")), "Degraded", "stalled" + _why("Stalled")),
    *_readiness(),
]
_FINISHED = {
    ("batch", "Job"): _is("Complete") | _is("Failed"),
    ("", "Pod"): _PHASE.equals("Succeeded") | _PHASE.equals("Failed"),
}
