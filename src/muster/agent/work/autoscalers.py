"""Finds out whether an autoscaler controls an object's replicas, and notices when it stops."""

from collections.abc import Callable
from contextlib import suppress

from muster.agent.work.resolver import ResolvedManifest
from muster.agent.work.tracker import TrackedObject
from muster.api.meta import Document, Json, Resource
from muster.kube.absence import NotServed
from muster.kube.client import Client
from muster.kube.errors import Forbidden, NotFound
from muster.manifests.autoscaling import Autoscaler, autoscalers_among, scaling_controller
from muster.manifests.identity import identity

HPAS = Resource("autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler", Document)
SCALED_OBJECTS = Resource("keda.sh", "v1alpha1", "scaledobjects", "ScaledObject", Document)
_NO_SOURCE = HPAS, ""

# Subscribes the work to an object, given by resource, name and namespace, for this reconcile.
Track = Callable[[Resource[Document], str, str], TrackedObject]


class AutoscalerFinder:
    """For one object. The autoscaler object that it finds is watched, so that later checks need no request."""

    __slots__ = ("_found", "_source")

    def __init__(self) -> None:
        self._source = _NO_SOURCE
        self._found: Autoscaler | None = None

    async def find(
        self, client: Client, manifest: ResolvedManifest, live: Json, count: int
    ) -> Autoscaler | None:
        if known := scaling_controller(live) or manifest.autoscaler or self._found:
            return known
        if not manifest.namespace:
            return None
        # Scaling to zero leaves no manager in managedFields, and KEDA has no HorizontalPodAutoscaler while paused.
        for resource in (HPAS, SCALED_OBJECTS) if count == 0 else (HPAS,):
            with suppress(Forbidden, NotFound):
                for candidate in await client.list(resource, manifest.namespace):
                    if found := _autoscaler_of(manifest, resource, candidate):
                        self._source, self._found = (resource, candidate.name), found
                        return found
        return None

    async def has_changed(self, manifest: ResolvedManifest, track: Track) -> bool:
        """Whether the autoscaler object that was found has gone, or has another target."""
        if self._found is None:
            return False
        resource, name = self._source
        with suppress(NotServed):
            current = await track(resource, name, manifest.namespace).read()
            if current and _autoscaler_of(manifest, resource, current) == self._found:
                return False
        self._found = None
        return True


def _autoscaler_of(
    manifest: ResolvedManifest, resource: Resource[Document], candidate: Document
) -> Autoscaler | None:
    typed = {"apiVersion": resource.api_version, "kind": resource.kind} | candidate.json()
    return autoscalers_among([typed]).get(identity(manifest.body))
