"""Maintains each cluster's lease, sets the cluster to Unknown when renewals stop, and checks its clock.

Watches clusters and leases. The grace period runs on the hub's clock, from the last renewal that the hub saw, and
only while its watch works. So neither a cluster's wrong clock nor a hub outage makes a cluster Unknown. Short
gaps in the watch do not restart the period, or on a bad network it would never end.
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
from muster.api.conditions import condition, find, is_true, merged
from muster.api.gateway import TUNNEL_LOST
from muster.api.meta import Condition, Object
from muster.api.reasons import cluster as reasons
from muster.api.times import timestamp, unix_time
from muster.hub.objects import ensure
from muster.hub.registration.acceptance import EVENT_SOURCE
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

_LEASE_EXPIRED = condition(
    AVAILABLE, None, reasons.LEASE_UPDATE_STOPPED, "The agent has stopped renewing its lease"
)
_IN_SYNC = condition(CLOCK_SYNCED, True, reasons.CLOCK_SYNCED, "The cluster's clock agrees with the hub's")
_SKEWED = condition(
    CLOCK_SYNCED, False, reasons.CLOCK_OUT_OF_SYNC, "The cluster's clock is far from the hub's"
)
CLOCK_TOLERANCE_LEASES = 5
GAP_TOLERANCE = 0.1  # The share of a grace period for which the watch may be down.


def _availability_key(cluster: ManagedCluster) -> list[str]:
    available = find(cluster.status.conditions, AVAILABLE)
    return [available.status if available else "Unknown"] if cluster.spec.hub_accepts_client else []


class HeartbeatController(Controller):
    name = "heartbeats"
    urgent = True

    def __init__(self, hub: Manager, namespaces: Informer[Object], missed_heartbeats: float) -> None:
        super().__init__()
        self._hub, self._missed_heartbeats = hub, missed_heartbeats
        self._renewed_at: dict[str, float] = {}
        self._clock_skew: dict[str, float] = {}
        self._clusters = self.watch(hub.informers.of(CLUSTERS))
        self._namespaces = self.watch(namespaces)
        self._leases = self.needs(hub.informers.of(LEASES, label=CLUSTER_LABEL))
        self._leases.listen(self._lease_changed)
        self._clusters.listen(self._cluster_changed)
        by_state = self._clusters.index("availability", _availability_key)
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
        if key in self._clock_skew:
            in_sync = abs(self._clock_skew[key]) < CLOCK_TOLERANCE_LEASES * cluster.lease_seconds
            cluster = await self._set_condition(cluster, _IN_SYNC if in_sync else _SKEWED)
        available = find(cluster.status.conditions, AVAILABLE)
        if available and available.status == "Unknown":
            return None  # Only the agent knows whether its API server is healthy, so only it resets this.
        grace = self._missed_heartbeats * cluster.lease_seconds
        if left := self._grace_left(key, grace):
            return left
        live = await self._hub.client.find(LEASES, LEASE_NAME, key)
        if live and lease and live.spec.renew_time != lease.spec.renew_time:
            return grace  # The agent has renewed; only the cache is stale.
        tunnel = (
            [TUNNEL_LOST] if is_true(cluster.status.conditions, TUNNEL_LOST.type) else []
        )  # The gateway may be gone too.
        await self._set_condition(cluster, _LEASE_EXPIRED, *tunnel)
        self._hub.events.record(
            EVENT_SOURCE,
            CLUSTERS,
            cluster,
            reasons.EVENT_AVAILABLE_UNKNOWN,
            _LEASE_EXPIRED.message,
            warning=True,
        )
        return None

    def _grace_left(self, key: str, grace: float) -> float:
        watching_since = self._leases.reflector.continuity.steady_since(grace * GAP_TOLERANCE)
        if watching_since is None:
            return grace * GAP_TOLERANCE
        now = clock.monotonic()
        return max(0.0, max(self._renewed_at.setdefault(key, now), watching_since) + grace - now)

    async def _set_condition(self, cluster: ManagedCluster, *updates: Condition) -> ManagedCluster:
        conditions = merged(cluster.status.conditions, *updates)
        return await self._clusters.update_status(cluster, replace(cluster.status, conditions=conditions))

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        lease = new or old
        if lease is None or lease.name != LEASE_NAME:
            return
        key = lease.metadata.namespace
        self.queue.add(key)
        if old and new and new.spec.renew_time and new.spec.renew_time != old.spec.renew_time:
            self._renewed_at[key] = clock.monotonic()
            if self._leases.unbroken_since is not None:  # A renewal found after a gap is of unknown age.
                with suppress(ValueError):
                    self._clock_skew[key] = clock.now() - unix_time(new.spec.renew_time)

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        """A new cluster, a new acceptance or a new interval restarts the grace period."""

        def schedule(cluster: ManagedCluster) -> object:
            return cluster.metadata.uid, cluster.lease_seconds, cluster.spec.hub_accepts_client

        if old and (new is None or schedule(old) != schedule(new)):
            self._renewed_at.pop(old.name, None)
            self._clock_skew.pop(old.name, None)
