"""Tells whether a hook has ended, and explains one that has failed or is slow."""

from contextlib import suppress

from muster.agent.work.executor import ExecutorChecker
from muster.agent.work.resolver import ObjectRef
from muster.agent.work.stuck_pods import PODS
from muster.api.cluster import CLAIMS, NODELESS_CLAIM
from muster.api.hook_run import RunPhase
from muster.api.meta import Json
from muster.errors import MusterError
from muster.kube.client import Client
from muster.manifests.kinds import group_kind

LOG_LINES, LOG_CHARACTERS = 10, 1000
_ROUTINE_WAITS = "ContainerCreating", "PodInitializing"


def phase_of(live: Json) -> RunPhase:
    """A Job must complete and a Pod succeed. Any other kind is done once it exists."""
    status = live.get("status") or {}
    if group_kind(live) == ("batch", "Job"):
        return (
            "Failed"
            if _condition(live, "Failed")
            else "Succeeded"
            if _condition(live, "Complete")
            else "Running"
        )
    if group_kind(live) == ("", "Pod") and status.get("phase") != "Succeeded":
        return "Failed" if status.get("phase") == "Failed" else "Running"
    return "Succeeded"


async def why_pending(client: Client, executor: ExecutorChecker, live: Json) -> str:
    with suppress(MusterError):  # The details are only a courtesy.
        if await client.find(CLAIMS, NODELESS_CLAIM):
            return "it cannot run, because the cluster has no nodes; --no-hooks skips hooks"
        pod = await _last_pod(client, executor, live) or {}
        for container in _containers(pod):
            waiting = container.get("state", {}).get("waiting") or {}
            if waiting.get("reason") not in (None, *_ROUTINE_WAITS):
                return f"its container {container['name']} waits: {_explained(waiting)}"
        if unscheduled := _condition(pod, "PodScheduled", "False"):
            return f"its pod is not scheduled: {_explained(unscheduled)}"
    return "it is running"


async def failure_details(client: Client, executor: ExecutorChecker, live: Json) -> str:
    """The cause, then the last lines that the failed container has logged."""
    text = _explained(_condition(live, "Failed") or live["status"]) or "it failed"
    with suppress(MusterError):  # The pod or its node may be gone.
        pod = await _last_pod(client, executor, live) or {}
        for container in _containers(pod):
            for state in "state", "lastState":
                if code := (container.get(state, {}).get("terminated") or {}).get("exitCode"):
                    text += f"; its container {container['name']} exited with {code}"
                    log = await _log(client, executor, pod, container["name"], previous=state == "lastState")
                    return f"{text}, after:\n{log}" if log else text
    return text


async def _log(
    client: Client, executor: ExecutorChecker, pod: Json, container: str, *, previous: bool
) -> str:
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    await executor.check(ObjectRef("", "pods/log", namespace, name), PODS.version, "get")
    params = {
        "container": container,
        "tailLines": str(LOG_LINES),
        "limitBytes": "100000",
        "previous": str(previous).lower(),
    }
    log = await client.request("GET", PODS.path(name, namespace, "log"), params=params, accept="*/*")
    return log.decode(errors="replace").strip()[-LOG_CHARACTERS:]


async def _last_pod(client: Client, executor: ExecutorChecker, live: Json) -> Json | None:
    if live["kind"] == PODS.kind:
        return live
    namespace = live["metadata"]["namespace"]
    await executor.check(ObjectRef("", PODS.plural, namespace, ""), PODS.version, "list")
    labels = live["spec"].get("selector", {}).get("matchLabels") or {"job-name": live["metadata"]["name"]}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods: list[Json] = (await client.get_json(PODS.path(None, namespace), labelSelector=selector))["items"]
    return max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status") or {}
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _condition(live: Json, type: str, status: str = "True") -> Json | None:
    conditions = (live.get("status") or {}).get("conditions") or []
    return next((found for found in conditions if (found["type"], found["status"]) == (type, status)), None)


def _explained(state: Json) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
