"""How far a Deployment has got, and why its pods do not run if they do not."""

from dataclasses import dataclass

from muster.api.meta import Document, Json
from muster.install.objects import PODS
from muster.kube.client import Client


@dataclass(frozen=True)
class Progress:
    wanted: int
    available: int
    done: bool  # Every pod is of the current template, and available.
    image: str
    refusal: str  # Why pods cannot even be created.

    @classmethod
    def of(cls, deployment: Document) -> "Progress":
        body = deployment.json()
        spec, status = body["spec"], body.get("status", {})
        wanted = spec.get("replicas", 1)
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")]
        current = status.get("observedGeneration", 0) >= deployment.metadata.generation
        failures = [
            x for x in status.get("conditions", []) if (x["type"], x["status"]) == ("ReplicaFailure", "True")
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
        return counts + rolling + (f": {self.refusal}" if self.refusal else "")


async def pod_trouble(client: Client, deployment: Document) -> str:
    """A pod of another image is left from an earlier attempt, and says nothing about this one."""
    image, pods = Progress.of(deployment).image, await _pods(client, deployment)
    return next(filter(None, (trouble(pod.get("status", {})) for pod in pods if _image(pod) == image)), "")


async def working_image(client: Client, deployment: Document) -> str:
    """That of a ready pod, if there is one. After a failed rollout it is not the Deployment's."""
    for pod in await _pods(client, deployment):
        if any((x["type"], x["status"]) == ("Ready", "True") for x in pod["status"].get("conditions", [])):
            return _image(pod)
    return ""


async def _pods(client: Client, deployment: Document) -> list[Json]:
    """The newest first."""
    selector = deployment.json()["spec"]["selector"].get("matchLabels", {})
    labels = ",".join(f"{key}={value}" for key, value in selector.items())
    pods = await client.list(PODS, deployment.metadata.namespace, labels=labels)
    pods = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp or "", reverse=True)
    return [pod.json() for pod in pods if not pod.deleting]


def _image(pod: Json) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def trouble(status: Json) -> str:
    """From a pod's status. It is empty while the pod is merely starting."""
    for container in status.get("containerStatuses", []):
        waiting, ended = (
            container.get("state", {}).get("waiting"),
            container.get("lastState", {}).get("terminated"),
        )
        if waiting and waiting.get("reason") != "ContainerCreating":
            last_words = (ended or {}).get("message", "").strip().rpartition("\n")[2]
            return f"{waiting.get('reason')}: {last_words or waiting.get('message', '')}"
    for condition in status.get("conditions", []):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"{condition.get('reason')}: {condition.get('message', '')}"
    return ""
