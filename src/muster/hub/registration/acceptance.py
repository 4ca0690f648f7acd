"""Maintains each ManagedCluster's marks, its access to the hub and its Accepted condition.

Watches clusters, their namespaces and RBAC, their add-ons, and cluster sets. One pass does all of it, in order,
so that accepting a cluster takes one write to its spec and one to its status.
"""

from msgspec.structs import replace

from muster import clock
from muster.api.addon import ADDONS
from muster.api.cluster import ACCEPTED, CLUSTERS, JOINED, SETS, ManagedCluster, ManagedClusterSet
from muster.api.conditions import condition, find, is_true, merged
from muster.api.meta import Condition
from muster.api.times import timestamp
from muster.hub.registration import marks
from muster.hub.registration.addon_health import NEW_ADDON_SECONDS
from muster.hub.registration.grants import Grants, NamespaceTerminating, owner_of
from muster.hub.registration.removal import Removal
from muster.kube.errors import ApiError, Forbidden, Unauthorized
from muster.runtime.controller import Controller, namespace_of
from muster.runtime.manager import Manager
from muster.runtime.tasks import gather_all

SOURCE = "registration-controller"
DENIAL_SECONDS = 10.0  # An API server that has just started denies everything until it has read its RBAC.
_ACCEPTED = condition(ACCEPTED, True, "HubClusterAdminAccepted", "Accepted by the hub's administrator")
_DENIED = condition(ACCEPTED, False, "HubClusterAdminDenied", "Denied by the hub's administrator")


class Acceptance(Controller):
    name = "acceptance"
    workers = 16
    urgent = True

    def __init__(self, hub: Manager, grants: Grants, removal: Removal) -> None:
        super().__init__()
        self._events, self._grants, self._removal = hub.events, grants, removal
        self._denied_since: dict[str, float] = {}
        self._clusters = self.watch(hub.informers.of(CLUSTERS))
        self._sets = self.watch(
            hub.informers.of(SETS), self._affected, when=lambda each: (each.spec, each.deleting)
        )
        # Add-ons outnumber clusters and decide only labels, so clusters do not wait for that cache.
        addons = hub.informers.of(ADDONS)
        self._addons, self._addons_known = addons.by_namespace(), addons.synced
        self.follow(addons, namespace_of, delay_new=NEW_ADDON_SECONDS)
        self.follow(removal.works, lambda work: removal.leaving & {work.metadata.namespace})
        for informer in grants.informers():
            self.watch(informer, owner_of)
        self._clusters.listen(self._announce)

    async def run(self) -> None:
        await gather_all(super().run(), self._revisit_once_addons_are_known())

    async def _revisit_once_addons_are_known(self) -> None:
        """No event comes for a cluster whose last add-on went while the hub was away."""
        await self._addons_known.wait()
        for cluster in self._clusters:
            self.queue.add(cluster.name)

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or cluster.deleting:
            self._denied_since.pop(key, None)
            return await self._removal.proceed(key, cluster)
        self._removal.leaving.discard(key)
        addons = self._addons[key] if self._addons_known.is_set() else None
        cluster = await self._clusters.update(cluster, marks.marks_patch(cluster, addons, timestamp()))
        try:
            verdict = await self._decide(cluster)
        except (ApiError, NamespaceTerminating) as error:
            if not _passing(error, cluster, self._denied_for(key, error)):
                await self._report(cluster, condition(ACCEPTED, False, "Error", str(error)))
            if isinstance(error, NamespaceTerminating):
                return await self._removal.release_namespace(key)
            raise
        self._denied_since.pop(key, None)
        await self._report(cluster, verdict)
        return None

    def _denied_for(self, key: str, error: Exception) -> float:
        """The seconds for which the server has done nothing but deny the hub's writes for this cluster."""
        if not isinstance(error, Unauthorized | Forbidden):
            self._denied_since.pop(key, None)
            return 0
        now = clock.monotonic()
        return now - self._denied_since.setdefault(key, now)

    async def _decide(self, cluster: ManagedCluster) -> Condition | None:
        if cluster.spec.hub_accepts_client:
            await self._grants.grant(cluster.name)
            return _ACCEPTED
        if before := find(cluster.status.conditions, ACCEPTED):
            await self._grants.deny(cluster.name, thorough=before.reason != _DENIED.reason)
            return _DENIED
        if self._grants.any_held(cluster.name):  # Left by an earlier cluster of this name.
            await self._grants.revoke(cluster.name)
        return None

    async def _report(self, cluster: ManagedCluster, verdict: Condition | None) -> None:
        status = replace(
            cluster.status,
            conditions=merged(cluster.status.conditions, *filter(None, [verdict])),
            managed_namespaces=marks.managed_namespaces(cluster, self._sets),
        )
        await self._clusters.update_status(cluster, status)

    def _affected(self, cluster_set: ManagedClusterSet) -> list[str]:
        return [each.name for each in self._clusters] if cluster_set.spec.managed_namespaces else []

    def _announce(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if old is None or new is None:
            return
        for type, reason, event in (
            (ACCEPTED, _ACCEPTED.reason, "Accepted"),
            (ACCEPTED, _DENIED.reason, "Denied"),
            (JOINED, JOINED, "Joined"),
        ):
            before, after = find(old.status.conditions, type), find(new.status.conditions, type)
            if after and after.reason == reason and not (before and before.reason == reason):
                self._events.record(SOURCE, CLUSTERS, new, event, after.message, warning=event == "Denied")


def _passing(error: Exception, cluster: ManagedCluster, denied_for: float) -> bool:
    """Agents stop their heartbeats on a False condition, so a lost race or a failing server must not cause one."""
    if not isinstance(error, ApiError):
        return False
    starting = isinstance(error, Unauthorized | Forbidden) and denied_for < DENIAL_SECONDS
    return error.code in (409, 429, 503, 504) or (
        (error.is_outage or starting) and is_true(cluster.status.conditions, ACCEPTED)
    )
