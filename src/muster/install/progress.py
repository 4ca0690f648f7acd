"""Reads a Deployment's rollout progress, and why its pods are not running."""

from dataclasses import dataclass

from muster.api.meta import Document, Json
from muster.install.objects import PODS
from muster.kube.client import Client


@dataclass(frozen=True)
class DeploymentProgress:
    wanted: int
    available: int
    done: bool  # Every pod is of the current template, and available.
    image: str
    create_error: str  # Why pods cannot be created, if they cannot.

    @classmethod
    def of(cls, deployment: Document) -> "DeploymentProgress":
        body = deployment.json()
        spec, status = body["spec"], body.get("status", {})
        wanted = spec.get("replicas", 1)
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")]
        current = status.get("observedGeneration", 0) >= deployment.metadata.generation
        failures = [
            condition
            for condition in status.get("conditions", [])
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True")
        ]
        return cls(
            wanted,
            counts[2],
            current and counts == [wanted] * 3,
            spec["template"]["spec"]["containers"][0]["image"],
            failures[0].get("message", "") if failures else "",
        )

    def __str__(self) -> str:
        counts = f"{min(self.available, self.wanted)} of {self.wanted} pods are available"
        rolling = ", but not all are up to date" if self.available >= self.wanted and not self.done else ""
        return counts + rolling + (f": {self.create_error}" if self.create_error else "")


@dataclass(frozen=True)
class PodProblem:
    reason: str  # The kubelet's or the scheduler's, such as ErrImagePull.
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


async def find_pod_problem(client: Client, deployment: Document) -> PodProblem | None:
    """Why a pod of the Deployment does not run. Pods with another image are from an earlier rollout."""
    image, pods = DeploymentProgress.of(deployment).image, await _pods(client, deployment)
    problems = (problem_in(pod.get("status", {})) for pod in pods if _image(pod) == image)
    return next(filter(None, problems), None)


async def describe_pod_problem(client: Client, deployment: Document) -> str:
    """`find_pod_problem` as text for a message. It is empty if there is no problem."""
    return str(await find_pod_problem(client, deployment) or "")


async def ready_pod_image(client: Client, deployment: Document) -> str:
    """The image of a ready pod, if there is one. After a failed rollout it differs from the Deployment's."""
    for pod in await _pods(client, deployment):
        conditions = pod["status"].get("conditions", [])
        if any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions):
            return _image(pod)
    return ""


async def _pods(client: Client, deployment: Document) -> list[Json]:
    """The Deployment's pods that are not terminating, newest first."""
    selector = deployment.json()["spec"]["selector"].get("matchLabels", {})
    labels = ",".join(f"{key}={value}" for key, value in selector.items())
    pods = await client.list(PODS, deployment.metadata.namespace, labels=labels)
    pods = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp or "", reverse=True)
    return [pod.json() for pod in pods if not pod.deleting]


def _image(pod: Json) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def problem_in(pod_status: Json) -> PodProblem | None:
    """Why a pod does not run. None if it runs or is merely starting."""
    for container in pod_status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting")
        if waiting and waiting.get("reason") != "ContainerCreating":
            terminated = container.get("lastState", {}).get("terminated") or {}
            last_log_line = terminated.get("message", "").strip().rpartition("\n")[2]
            return PodProblem(waiting.get("reason", ""), last_log_line or waiting.get("message", ""))
    for condition in pod_status.get("conditions", []):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return PodProblem(condition.get("reason", ""), condition.get("message", ""))
    return None
