"""Judges whether a live object has reached the state that its spec asks for.

Degraded is kept for failures that the object's own controller reports; whatever may still come right is
Progressing. Messages use counts and reasons, never a condition's free text, which often holds times and
would cause a status write on every change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]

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
    state: Literal["Healthy", "Progressing", "Degraded"]
    message: str


_UNOBSERVED = Health("Progressing", "the latest change has not been observed yet")


def judge(obj: Json) -> Health | None:
    """The object's health at its current generation, or None if it has nothing to judge."""
    rule = _RULES.get(_group_kind(obj))
    if rule is None and not _condition(obj, "Ready"):
        return None
    if _map(obj, "metadata").get("deletionTimestamp"):
        return Health("Progressing", "being deleted")
    if _is_stale(obj, _map(obj, "status")):
        return _UNOBSERVED
    return (rule or _by_ready_condition)(obj)


def finished(obj: Json) -> bool:
    """Whether this is a Job or Pod that has ended, well or badly."""
    match _group_kind(obj):
        case ("batch", "Job"):
            return _holds(obj, "Complete") or _holds(obj, "Failed")
        case ("", "Pod"):
            return _map(obj, "status").get("phase") in ("Succeeded", "Failed")
    return False


def _deployment(obj: Json) -> Health:
    spec, status = _map(obj, "spec"), _map(obj, "status")
    if "observedGeneration" not in status:
        return _UNOBSERVED
    if _condition(obj, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return Health("Degraded", "the rollout passed its progress deadline")
    wanted = _count(spec, "replicas", 1)
    health = _rollout(
        "replicas",
        wanted=wanted,
        to_update=wanted,
        updated=_count(status, "updatedReplicas"),
        existing=_count(status, "replicas"),
        available=_count(status, "availableReplicas"),
    )
    if health.state == "Healthy":
        return health
    if spec.get("paused"):
        return Health("Progressing", f"paused: {health.message}")
    if _holds(obj, "ReplicaFailure"):
        return Health("Progressing", _because(health.message, _condition(obj, "ReplicaFailure")))
    return health


def _stateful_set(obj: Json) -> Health:
    spec, status = _map(obj, "spec"), _map(obj, "status")
    if "observedGeneration" not in status:
        return _UNOBSERVED
    wanted, strategy = _count(spec, "replicas", 1), _map(spec, "updateStrategy")
    held_back = _count(_map(strategy, "rollingUpdate"), "partition")
    return _rollout(
        "replicas",
        wanted=wanted,
        to_update=0 if strategy.get("type") == "OnDelete" else wanted - held_back,
        updated=_count(status, "updatedReplicas"),
        existing=_count(status, "replicas"),
        # Older clusters do not report availableReplicas.
        available=_count(status, "availableReplicas", _count(status, "readyReplicas")),
    )


def _daemon_set(obj: Json) -> Health:
    status = _map(obj, "status")
    if "observedGeneration" not in status:
        return _UNOBSERVED
    wanted = _count(status, "desiredNumberScheduled")
    return _rollout(
        "pods",
        wanted=wanted,
        to_update=0 if _map(_map(obj, "spec"), "updateStrategy").get("type") == "OnDelete" else wanted,
        updated=_count(status, "updatedNumberScheduled"),
        existing=_count(status, "currentNumberScheduled"),
        available=_count(status, "numberAvailable"),
    )


def _rollout(
    noun: str, *, wanted: int, to_update: int, updated: int, existing: int, available: int
) -> Health:
    if updated < to_update:
        return Health("Progressing", f"{updated} of {to_update} {noun} updated")
    if existing > wanted:
        return Health("Progressing", f"{existing - wanted} of {existing} {noun} still to stop")
    return Health(
        "Progressing" if available < wanted else "Healthy", f"{available} of {wanted} {noun} available"
    )


def _job(obj: Json) -> Health:
    # FailureTarget comes first, while the pods are still stopping.
    for failure in ("Failed", "FailureTarget"):
        if _holds(obj, failure):
            return Health("Degraded", _because("failed", _condition(obj, failure)))
    if _holds(obj, "Complete"):
        return Health("Healthy", "complete")
    return Health("Progressing", "suspended" if _map(obj, "spec").get("suspend") else "not complete yet")


def _pod(obj: Json) -> Health:
    status = _map(obj, "status")
    if status.get("phase") == "Succeeded":
        return Health("Healthy", "complete")
    if status.get("phase") == "Failed":
        return Health("Degraded", _because("failed", status))
    for container in _maps(status, "initContainerStatuses") + _maps(status, "containerStatuses"):
        if fault := _CONTAINER_FAULTS.get(str(_map(_map(container, "state"), "waiting").get("reason"))):
            return Health("Degraded", f"container {container.get('name')} {fault}")
    if _condition(obj, "PodScheduled").get("status") == "False":
        return Health("Progressing", _because("not scheduled", _condition(obj, "PodScheduled")))
    return _by_ready_condition(obj)


def _claim(obj: Json) -> Health:
    match _map(obj, "status").get("phase"):
        case "Bound":
            return Health("Healthy", "bound")
        case "Lost":
            return Health("Degraded", "its volume is lost")
    return Health("Progressing", "not bound yet")


def _definition(obj: Json) -> Health:
    names = _condition(obj, "NamesAccepted")
    if names.get("status") == "False":
        return Health("Degraded", _because("its names are not accepted", names))
    if _holds(obj, "Established"):
        return Health("Healthy", "established")
    return Health("Progressing", "not established yet")


def _by_ready_condition(obj: Json) -> Health:
    ready, stalled = _condition(obj, "Ready"), _condition(obj, "Stalled")
    if stalled.get("status") == "True" and not _is_stale(obj, stalled):
        return Health("Degraded", _because("stalled", stalled))
    if _is_stale(obj, ready):
        return _UNOBSERVED
    if ready.get("status") == "True":
        return Health("Healthy", "ready")
    return Health("Progressing", _because("not ready", ready))


_RULES: dict[tuple[str, str], Callable[[Json], Health]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
}


def _group_kind(obj: Json) -> tuple[str, str]:
    return str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))


def _is_stale(obj: Json, report: Json) -> bool:
    """Whether a status or condition says that it describes an earlier generation."""
    generation = _count(_map(obj, "metadata"), "generation")
    return _count(report, "observedGeneration", generation) < generation


def _because(message: str, report: Json) -> str:
    reason = report.get("reason")
    return f"{message} ({reason[:80]})" if reason and isinstance(reason, str) else message


def _holds(obj: Json, condition: str) -> bool:
    return _condition(obj, condition).get("status") == "True"


def _condition(obj: Json, name: str) -> Json:
    return next((each for each in _maps(_map(obj, "status"), "conditions") if each.get("type") == name), {})


# A custom resource's status can have any shape, so these treat the wrong type as absent.
def _map(parent: Json, key: str) -> Json:
    return value if isinstance(value := parent.get(key), dict) else {}


def _maps(parent: Json, key: str) -> list[Json]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _count(parent: Json, key: str, default: int = 0) -> int:
    return value if isinstance(value := parent.get(key), int) else default
