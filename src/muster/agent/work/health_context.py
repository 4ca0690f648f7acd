"""Reads the objects on which another's health depends: a claim's StorageClass, and a custom resource's CRD.

One is watched only while a judgement depends on it, and only for its metadata, because a cluster's CRDs can be very
large. It is read whole once for each version.
"""

from typing import cast

from muster.agent.work.tracker import ObjectTracker, TrackedObject
from muster.api.builtin import CRDS
from muster.api.meta import Document, Json, Object, Resource
from muster.kube.errors import KubeError, Unreachable
from muster.manifests.health import HealthContext, needed_context
from muster.manifests.status_evidence import expected_status

STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", Document, False)


class HealthContextReader:
    """Serves one work, which is reconciled again when an object that it has asked about changes."""

    def __init__(self, tracker: ObjectTracker, work_name: str) -> None:
        self._tracker, self._work_name = tracker, work_name
        # By the related object's name and the judged one's resource, with the related object's resourceVersion.
        self._cache: dict[tuple[str, Resource[Document]], tuple[str, HealthContext]] = {}

    async def read(
        self, live: Json, resource: Resource[Document]
    ) -> tuple[HealthContext, TrackedObject] | None:
        """The context for `assess_health`, and the subscription to keep. None if the object needs no context."""
        kind = needed_context(live)
        if kind is None:
            return None
        if kind == "StorageClass":
            related, name = STORAGE_CLASSES, live["spec"]["storageClassName"]
        else:
            related, name = CRDS, resource.full_name
        # Nothing but the metadata of this tracked object is used.
        metadata_only = cast("Resource[Document]", related.seen_as(Object))
        tracked = self._tracker.track(self._work_name, metadata_only, name, "")
        try:
            return await self._context(tracked, related, resource), tracked
        except Unreachable:
            raise
        except KubeError:
            return HealthContext(unreadable=True), tracked

    async def _context(
        self, tracked: TrackedObject, related: Resource[Document], judged: Resource[Document]
    ) -> HealthContext:
        head, key = await tracked.read(), (tracked.name, judged)
        if head is None:  # An aggregated API has no CRD.
            return HealthContext()
        version = head.metadata.resource_version
        if key not in self._cache or self._cache[key][0] != version:
            body = (await self._tracker.client.get(related, tracked.name)).json()
            if related is CRDS:
                context = HealthContext(expected_status=expected_status(body, judged.version))
            else:
                context = HealthContext(binding_mode=body["volumeBindingMode"])
            self._cache[key] = version, context
        return self._cache[key][1]
