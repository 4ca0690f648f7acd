"""Cleans up after a deleted cluster in order: its add-ons, then its works, then its access.

Access goes last because the agent needs it to remove what it applied. The namespace and the lease stay, and so
does data, unless the cluster has the annotation DELETE_DATA.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from muster.api.addon import ADDONS
from muster.api.cluster import (
    ACCESS_FINALIZER,
    AGENT_GONE,
    CLEANUP_PRIORITY,
    CLUSTERS,
    DELETING,
    RESOURCE_FINALIZER,
    ManagedCluster,
)
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.conditions import condition, merged
from muster.api.hook_run import HOOK_RUNS
from muster.api.kept import DELETE_DATA, KEPT
from muster.api.meta import Object, ObjectMeta, Resource
from muster.api.reasons import cluster as reasons
from muster.api.work import WORK_SUMMARIES
from muster.hub.accidents import is_collateral
from muster.hub.registration.cluster_access import ClusterAccess
from muster.kube.absence import find_strictly
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.text import listed
from muster.works.data_removal import PruneRequester, prepare_works

RECHECK_SECONDS = 5


def first_wave(objects: Sequence[Object]) -> list[Object]:
    """The objects of the lowest cleanup priority, which must be gone before the next are deleted."""

    def priority(obj: Object) -> int:
        text = obj.metadata.annotations.get(CLEANUP_PRIORITY, "")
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
        self._pruners: dict[str, PruneRequester] = {}

    def forget(self, name: str) -> None:
        self.in_progress.discard(name)
        self._pruners.pop(name, None)

    async def reconcile(self, name: str, cluster: ManagedCluster | None) -> float | None:
        """Takes the next step for a cluster that is being deleted or is absent."""
        if cluster is not None:
            self.in_progress.add(name)
            if not cluster.spec.hub_accepts_client:
                await self._access.revoke_in_namespace(name)
        elif name not in self.in_progress and not self._has_leftovers(name):
            return None
        if name in self.in_progress and await is_collateral(self._client, CLUSTERS, Object(ObjectMeta(name))):
            self.forget(name)
        wave = first_wave(self._addons_by_cluster[name] or self._works_by_cluster[name])
        if name in self.in_progress and wave and all(obj.deleting for obj in wave):
            kind = "add-ons" if self._addons_by_cluster[name] else "works"
            return await self._report_waiting(cluster, f"these {kind} to be deleted", _names(wave))
        live = await find_strictly(self._client, CLUSTERS, name)
        if live is not None and not live.deleting:
            return RECHECK_SECONDS  # It has been recreated, and the cache is stale.
        if name in self.in_progress:
            try:
                if pending := await self._remove_contents(name, live):
                    return await self._report_waiting(live, *pending)
            except ApiError as error:
                if live is not None and not isinstance(error, Conflict | NotFound):
                    await self._set_deleting(live, False, reasons.DELETION_FAILED, str(error))
                raise
        await self._access.revoke(name)
        if not await self._client.list(WORK_SUMMARIES.seen_as(Object), name):
            await self._access.unprotect_namespace(name)
        self.forget(name)
        if live is not None and {RESOURCE_FINALIZER, ACCESS_FINALIZER} & set(live.metadata.finalizers):
            live = await self._set_deleting(live, True, reasons.NO_RESOURCES, "No add-on or work remains")
            await self._clusters.remove_finalizers(live, RESOURCE_FINALIZER, ACCESS_FINALIZER)
        return None

    async def release_namespace(self, name: str) -> float:
        """Revokes the access in a terminating cluster namespace, once the agent has finalized its works."""
        if not await self._client.list(WORK_SUMMARIES.seen_as(Object), name):
            await self._access.revoke_in_namespace(name)
        return RECHECK_SECONDS

    def _has_leftovers(self, name: str) -> bool:
        """For an absent cluster. Its namespace stays protected for as long as it has works."""
        unused_namespace = self._access.is_namespace_protected(name) and not self._works_by_cluster[name]
        return unused_namespace or self._access.has_any(name)

    async def _remove_contents(
        self, name: str, cluster: ManagedCluster | None
    ) -> tuple[str, list[str]] | None:
        """Returns what the removal is waiting for, and the names of those objects."""
        annotations = cluster.metadata.annotations if cluster else {}
        has_agent, delete_data = annotations.get(AGENT_GONE) != "true", annotations.get(DELETE_DATA) == "true"
        # Before the add-ons, whose works the garbage collector deletes.
        if has_agent and (unapplied := await prepare_works(self._client, name, delete_data=delete_data)):
            return "the agent to learn which objects of these works stay", unapplied
        for kind, resource in ("add-ons", ADDONS), ("works", WORK_SUMMARIES):
            if wave := await self._delete_wave(resource, name):
                return f"these {kind} to be deleted", _names(wave)
        if has_agent and delete_data:
            pruner = self._pruners.setdefault(name, PruneRequester(self._client))
            if unanswered := await pruner.step(await self._client.list(KEPT, name)):
                return "the data that these works have left to be deleted", _names(unanswered)
        # The next cluster of this name must not get this one's renders, with their passwords.
        for record in HOOK_RUNS, CLUSTER_RELEASES:
            with suppress(NotFound):  # A hub with only OCM's kinds.
                await self._delete_wave(record, name)
        return None

    async def _delete_wave(self, resource: Resource[Any], name: str) -> list[Object]:
        wave = first_wave(await self._client.list(resource.seen_as(Object), name))
        await map_concurrently(
            lambda obj: self._client.delete(resource, obj), [obj for obj in wave if not obj.deleting]
        )
        return wave

    async def _report_waiting(self, cluster: ManagedCluster | None, what: str, names: list[str]) -> float:
        if cluster is not None:
            message = (
                f"Waiting for {what}: {listed(sorted(names))}. "
                f"If the agent is gone for good, run `muster unjoin {cluster.name} --force`"
            )
            await self._set_deleting(cluster, False, reasons.RESOURCES_REMAIN, message)
        return RECHECK_SECONDS

    async def _set_deleting(
        self, cluster: ManagedCluster, done: bool, reason: str, message: str
    ) -> ManagedCluster:
        conditions = merged(cluster.status.conditions, condition(DELETING, done, reason, message))
        return await self._clusters.update_status(cluster, replace(cluster.status, conditions=conditions))


def _names(objects: Sequence[Object]) -> list[str]:
    return [obj.name for obj in objects]
