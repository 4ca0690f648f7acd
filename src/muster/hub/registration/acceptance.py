"""Maintains each ManagedCluster's finalizers, labels and taints, its access to the hub and its Accepted condition.

Watches clusters, their namespaces and RBAC, their add-ons, and cluster sets. One reconcile does all of it, in
order, so that accepting a cluster takes one write to its spec and one to its status.
"""

from collections import defaultdict

from msgspec.structs import replace

from muster import clock
from muster.api.addon import ADDONS
from muster.api.cluster import (
    ACCEPTED,
    AGENT_USER,
    CLUSTERS,
    JOINED,
    SETS,
    ManagedCluster,
    ManagedClusterSet,
    cluster_label_of,
)
from muster.api.conditions import condition, find, is_true, merged
from muster.api.meta import Condition
from muster.api.reasons import cluster as reasons
from muster.api.times import timestamp
from muster.hub.registration import desired_state
from muster.hub.registration.cluster_access import ClusterAccess, NamespaceTaken, NamespaceTerminating
from muster.hub.registration.removal import ClusterRemoval
from muster.kube.errors import ApiError
from muster.runtime.controller import Controller, namespace_of
from muster.runtime.denials import DenialTimer
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all

EVENT_SOURCE = "registration-controller"
TAKEN_RECHECK_SECONDS = 60  # The deletion of a namespace without the cluster label is not watched.
_ACCEPTED = condition(ACCEPTED, True, reasons.ACCEPTED, "Accepted by the hub's administrator")
_DENIED = condition(ACCEPTED, False, reasons.DENIED, "Denied by the hub's administrator")


class AcceptanceController(Controller):
    name = "acceptance"
    workers = 16
    urgent = True

    def __init__(self, hub: Manager, access: ClusterAccess, removal: ClusterRemoval) -> None:
        super().__init__()
        self._events, self._access, self._removal = hub.events, access, removal
        self._denials: defaultdict[str, DenialTimer] = defaultdict(DenialTimer)
        self._clusters = self.watch(hub.informers.of(CLUSTERS))
        self._sets = self.watch(
            hub.informers.of(SETS),
            self._clusters_affected_by,
            when=lambda cluster_set: (cluster_set.spec, cluster_set.deleting),
        )
        # Add-ons outnumber clusters and decide only labels, so clusters do not wait for that cache.
        addons = hub.informers.of(ADDONS)
        self._addons, self._addons_synced = addons.by_namespace(), addons.synced
        self.follow(addons, namespace_of)
        self.follow(removal.works, lambda work: removal.in_progress & {work.metadata.namespace})
        for informer in access.informers():
            self.watch(informer, cluster_label_of)
        self._clusters.listen(self._record_events)

    async def run(self) -> None:
        await gather_all(super().run(), self._requeue_when_addons_synced())

    async def _requeue_when_addons_synced(self) -> None:
        """No watch event comes for a cluster whose last add-on was deleted while the hub was down."""
        await self._addons_synced.wait()
        for cluster in self._clusters:
            self.queue.add(cluster.name)

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or cluster.deleting:
            self._denials.pop(key, None)
            return await self._removal.reconcile(key, cluster)
        self._removal.forget(key)
        addons = self._addons[key] if self._addons_synced.is_set() else None
        cluster = await self._clusters.update(
            cluster, desired_state.cluster_patch(cluster, addons, timestamp())
        )
        cluster = await self._restore_agent_annotation(cluster)
        try:
            accepted = await self._sync_access(cluster)
        except (ApiError, NamespaceTaken, NamespaceTerminating) as error:
            may_be_startup = self._denials[key].may_be_startup(error, clock.monotonic())
            if not _is_transient(error, cluster, may_be_startup):
                failed = condition(ACCEPTED, False, reasons.ACCEPTANCE_FAILED, str(error))
                await self._update_status(cluster, failed)
            if isinstance(error, NamespaceTerminating):
                return await self._removal.release_namespace(key)
            if isinstance(error, NamespaceTaken):
                return TAKEN_RECHECK_SECONDS
            raise
        self._denials.pop(key, None)
        await self._update_status(cluster, accepted)
        return None

    async def _restore_agent_annotation(self, cluster: ManagedCluster) -> ManagedCluster:
        """Replacing the object from a manifest drops it, which would open the cluster to every earlier credential."""
        if not cluster.has_unrecorded_agent:
            return cluster
        user = self._access.bound_user(cluster.name)
        return await self._clusters.update(
            cluster, {"metadata": {"annotations": {AGENT_USER: user}}} if user else {}
        )

    async def _sync_access(self, cluster: ManagedCluster) -> Condition | None:
        """Returns the Accepted condition, which a cluster that was never accepted does not have."""
        if cluster.spec.hub_accepts_client:
            await self._access.grant(cluster)
            return _ACCEPTED
        if before := find(cluster.status.conditions, ACCEPTED):
            await self._access.deny(cluster, bypass_cache=before.reason != reasons.DENIED)
            return _DENIED
        if self._access.has_any(cluster.name):  # Left by an earlier cluster of this name.
            await self._access.revoke(cluster.name)
        return None

    async def _update_status(self, cluster: ManagedCluster, accepted: Condition | None) -> None:
        status = replace(
            cluster.status,
            conditions=merged(cluster.status.conditions, *filter(None, [accepted])),
            managed_namespaces=desired_state.managed_namespaces(cluster, self._sets),
        )
        await self._clusters.update_status(cluster, status)

    def _clusters_affected_by(self, cluster_set: ManagedClusterSet) -> list[str]:
        return [cluster.name for cluster in self._clusters] if cluster_set.spec.managed_namespaces else []

    def _record_events(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if old is None or new is None:
            return
        for type, reason, event in (
            (ACCEPTED, reasons.ACCEPTED, reasons.EVENT_ACCEPTED),
            (ACCEPTED, reasons.DENIED, reasons.EVENT_DENIED),
            (JOINED, reasons.JOINED, reasons.EVENT_JOINED),
        ):
            before, after = find(old.status.conditions, type), find(new.status.conditions, type)
            if after and after.reason == reason and not (before and before.reason == reason):
                warning = event == reasons.EVENT_DENIED
                self._events.record(EVENT_SOURCE, CLUSTERS, new, event, after.message, warning=warning)


def _is_transient(error: Exception, cluster: ManagedCluster, may_be_startup: bool) -> bool:
    """Whether to retry the error without reporting it in the Accepted condition.

    Agents stop their heartbeats when that is False, so a conflict or a failing server must not make it so.
    """
    if not isinstance(error, ApiError):
        return False
    return error.code in (409, 429, 503, 504) or (
        (error.is_outage or may_be_startup) and is_true(cluster.status.conditions, ACCEPTED)
    )
