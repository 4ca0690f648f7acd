"""Cleans up after a deleted cluster in order: its add-ons, then its works, then its access.

Access goes last because the agent needs it to remove what it applied. The namespace and the lease stay.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from muster.api.addon import ADDONS
from muster.api.cluster import ACCESS_FINALIZER, CLUSTERS, DELETING, RESOURCE_FINALIZER, ManagedCluster
from muster.api.conditions import condition, merged
from muster.api.meta import Object, Resource
from muster.api.reasons import cluster as reasons
from muster.api.work import WORK_SUMMARIES
from muster.hub.registration.cluster_access import ClusterAccess
from muster.kube.absence import find_strictly
from muster.kube.errors import ApiError, Conflict
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.text import listed

PRIORITY_ANNOTATION = "open-cluster-management.io/cleanup-priority"
RECHECK_SECONDS = 5


def first_wave(objects: Sequence[Object]) -> list[Object]:
    """The objects of the lowest cleanup priority, which must be gone before the next are deleted."""

    def priority(obj: Object) -> int:
        text = obj.metadata.annotations.get(PRIORITY_ANNOTATION, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) <= 3 and int(text) <= 100 else 0

    lowest = min(map(priority, objects), default=0)
    return [obj for obj in objects if priority(obj) == lowest]


class ClusterRemoval:
    def __init__(self, hub: Manager, access: ClusterAccess) -> None:
        self._client, self._access = hub.client, access
        self._clusters = hub.informers.of(CLUSTERS)
        self.works = hub.informers.of(WORK_SUMMARIES)
        self._addons_by_cluster, self._works_by_cluster = (
            hub.informers.of(ADDONS).by_namespace(),
            self.works.by_namespace(),
        )
        # The clusters that were seen being deleted. One that is merely absent, as on a hub that is half
        # restored, loses its access but keeps its works.
        self.in_progress: set[str] = set()

    async def reconcile(self, name: str, cluster: ManagedCluster | None) -> float | None:
        """Takes the next step for a cluster that is being deleted or is absent."""
        if cluster is not None:
            self.in_progress.add(name)
            if not cluster.spec.hub_accepts_client:
                await self._access.revoke_in_namespace(name)
        elif name not in self.in_progress and not self._access.has_any(name):
            return None
        wave = first_wave(self._addons_by_cluster[name] or self._works_by_cluster[name])
        if name in self.in_progress and wave and all(obj.deleting for obj in wave):
            return await self._report_waiting(
                cluster, "add-ons" if self._addons_by_cluster[name] else "works", wave
            )
        live = await find_strictly(self._client, CLUSTERS, name)
        if live is not None and not live.deleting:
            return RECHECK_SECONDS  # It has been recreated, and the cache is stale.
        if name in self.in_progress:
            for kind, resource in ("add-ons", ADDONS), ("works", WORK_SUMMARIES):
                if wave := await self._delete_wave(resource, name, live):
                    return await self._report_waiting(live, kind, wave)
        await self._access.revoke(name)
        self.in_progress.discard(name)
        if live is not None and {RESOURCE_FINALIZER, ACCESS_FINALIZER} & set(live.metadata.finalizers):
            live = await self._set_deleting(live, True, reasons.NO_RESOURCES, "No add-on or work remains")
            await self._clusters.remove_finalizers(live, RESOURCE_FINALIZER, ACCESS_FINALIZER)
        return None

    async def release_namespace(self, name: str) -> float:
        """Revokes the access in a terminating cluster namespace, once the agent has finalized its works."""
        if not await self._client.list(WORK_SUMMARIES.seen_as(Object), name):
            await self._access.revoke_in_namespace(name)
        return RECHECK_SECONDS

    async def _delete_wave(
        self, resource: Resource[Any], name: str, cluster: ManagedCluster | None
    ) -> list[Object]:
        try:
            wave = first_wave(await self._client.list(resource.seen_as(Object), name))
            await map_concurrently(
                lambda obj: self._client.delete(resource, obj), [obj for obj in wave if not obj.deleting]
            )
        except ApiError as error:
            if cluster is not None and not isinstance(error, Conflict):
                await self._set_deleting(cluster, False, reasons.DELETION_FAILED, str(error))
            raise
        return wave

    async def _report_waiting(self, cluster: ManagedCluster | None, kind: str, wave: list[Object]) -> float:
        if cluster is not None:
            names = listed(sorted(obj.name for obj in wave))
            message = (
                f"Waiting for these {kind} to be deleted: {names}. "
                f"If the agent is gone for good, run `muster unjoin {cluster.name} --force`"
            )
            await self._set_deleting(cluster, False, reasons.RESOURCES_REMAIN, message)
        return RECHECK_SECONDS

    async def _set_deleting(
        self, cluster: ManagedCluster, done: bool, reason: str, message: str
    ) -> ManagedCluster:
        conditions = merged(cluster.status.conditions, condition(DELETING, done, reason, message))
        return await self._clusters.update_status(cluster, replace(cluster.status, conditions=conditions))
