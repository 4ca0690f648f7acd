"""Maintains each cluster's lease, marks the cluster Unknown when renewals stop, and judges its clock.

Watches clusters and leases. Silence is timed on the hub's own clock, from the last renewal that it saw, and only
while it could have seen one. So neither a wrong clock on a cluster nor an outage of the hub condemns anyone.
"""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.builtin import LEASES, Lease
from muster.api.cluster import (
    ACCEPTED,
    AVAILABLE,
    CLOCK_SYNCED,
    CLUSTER_LABEL,
    CLUSTERS,
    LEASE_NAME,
    ManagedCluster,
)
from muster.api.conditions import condition, find, merged
from muster.api.meta import Condition
from muster.api.times import timestamp, unix_time
from muster.hub.registration.acceptance import SOURCE
from muster.hub.registration.grants import Grants, ensure
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

_SILENT = condition(
    AVAILABLE, None, "ManagedClusterLeaseUpdateStopped", "The agent has stopped renewing its lease"
)
_IN_SYNC = condition(
    CLOCK_SYNCED, True, "ManagedClusterClockSynced", "The cluster's clock agrees with the hub's"
)
_SKEWED = condition(
    CLOCK_SYNCED, False, "ManagedClusterClockOutOfSync", "The cluster's clock is far from the hub's"
)
CLOCK_TOLERANCE_LEASES = 5


def _availability(cluster: ManagedCluster) -> list[str]:
    available = find(cluster.status.conditions, AVAILABLE)
    return [available.status if available else "Unknown"] if cluster.spec.hub_accepts_client else []


class Heartbeats(Controller):
    name = "heartbeats"
    urgent = True

    def __init__(self, hub: Manager, grants: Grants, missed_heartbeats: float) -> None:
        super().__init__()
        self._hub, self._missed = hub, missed_heartbeats
        self._heard: dict[str, float] = {}
        self._skew: dict[str, float] = {}
        self._clusters = self.watch(hub.informers.of(CLUSTERS))
        self._namespaces = self.watch(grants.namespaces)
        self._leases = self.needs(hub.informers.of(LEASES, label=CLUSTER_LABEL))
        self._leases.listen(self._lease_changed)
        self._clusters.listen(self._cluster_changed)
        by_state = self._clusters.index("availability", _availability)
        for state in ("True", "False", "Unknown"):
            metrics.CLUSTERS.labels(state).set_function(partial(lambda key: len(by_state[key]), state))

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or find(cluster.status.conditions, ACCEPTED) is None:
            return None
        lease, namespace = self._leases.get(LEASE_NAME, key), self._namespaces.get(key)
        if lease is None and namespace and not namespace.deleting and not cluster.deleting:
            spec = {"holderIdentity": LEASE_NAME, "renewTime": timestamp(micro=True)}
            lease = await ensure(
                self._leases, LEASES.body(LEASE_NAME, key, {"labels": {CLUSTER_LABEL: key}}, spec=spec)
            )
        if key in self._skew:
            in_sync = abs(self._skew[key]) < CLOCK_TOLERANCE_LEASES * cluster.lease_seconds
            cluster = await self._report(cluster, _IN_SYNC if in_sync else _SKEWED)
        available = find(cluster.status.conditions, AVAILABLE)
        if available and available.status == "Unknown":
            return None  # Only the agent knows whether its API server is well, so only it sets this back.
        grace = self._missed * cluster.lease_seconds
        if left := self._time_left(key, grace):
            return left
        live = await self._hub.client.find(LEASES, LEASE_NAME, key)
        if live and lease and live.spec.renew_time != lease.spec.renew_time:
            return grace  # The watch is behind, not the agent.
        await self._report(cluster, _SILENT)
        self._hub.events.record(SOURCE, CLUSTERS, cluster, "AvailableUnknown", _SILENT.message, warning=True)
        return None

    def _time_left(self, key: str, grace: float) -> float:
        watching_since = self._leases.unbroken_since
        if watching_since is None:
            return grace
        now = clock.monotonic()
        return max(0.0, max(self._heard.setdefault(key, now), watching_since) + grace - now)

    async def _report(self, cluster: ManagedCluster, update: Condition) -> ManagedCluster:
        conditions = merged(cluster.status.conditions, update)
        return await self._clusters.update_status(cluster, replace(cluster.status, conditions=conditions))

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        lease = new or old
        if lease is None or lease.name != LEASE_NAME:
            return
        key = lease.metadata.namespace
        self.queue.add(key)
        if old and new and new.spec.renew_time and new.spec.renew_time != old.spec.renew_time:
            self._heard[key] = clock.monotonic()
            if self._leases.unbroken_since is not None:  # A renewal found after a gap is of unknown age.
                with suppress(ValueError):
                    self._skew[key] = clock.now() - unix_time(new.spec.renew_time)

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        """A new cluster, a new acceptance or a new interval starts the wait afresh."""

        def terms(cluster: ManagedCluster) -> object:
            return cluster.metadata.uid, cluster.lease_seconds, cluster.spec.hub_accepts_client

        if old and (new is None or terms(old) != terms(new)):
            self._heard.pop(old.name, None)
            self._skew.pop(old.name, None)
