"""Frees a StatefulSet whose rollout is stuck on a pod of an abandoned template.

Its controller waits for that pod to become ready before it replaces it, even after the template is fixed or rolled
back. Kubernetes' documentation tells people to delete the pod, which keeps its claims.
"""

from contextlib import suppress

from muster.api.meta import Document, Json, Resource
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.manifests.kinds import group_kind
from muster.runtime import logs

PODS = Resource("", "v1", "pods", "Pod", Document)
_REVISION_LABEL = "controller-revision-hash"


def may_be_stuck(live: Json) -> bool:
    if group_kind(live) != ("apps", "StatefulSet"):
        return False
    spec, status = live["spec"], live.get("status") or {}
    return bool(
        status.get("observedGeneration") == live["metadata"]["generation"]
        and (spec.get("updateStrategy") or {}).get("type") == "RollingUpdate"
        and status.get("readyReplicas", 0) < status.get("replicas", 0) > status.get("updatedReplicas", 0)
    )


async def delete_stuck_pods(client: Client, live: Json) -> None:
    """A pod's replacement has the current or the new revision, so no pod is deleted twice."""
    meta, status = live["metadata"], live["status"]
    outdated = (
        f"{_REVISION_LABEL},{_REVISION_LABEL} notin ({status['currentRevision']},{status['updateRevision']})"
    )
    for pod in await client.list(PODS, meta["namespace"], labels=outdated):
        conditions = (pod.json().get("status") or {}).get("conditions") or []
        ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
        if not (ready or pod.deleting) and any(
            owner.uid == meta["uid"] for owner in pod.metadata.owner_references
        ):
            with suppress(Conflict):  # It has changed, and so will the StatefulSet's status.
                await client.delete(PODS, pod, unchanged=True)
                logs.info("deleted a pod that blocked its StatefulSet's rollout", pod=pod.key)
