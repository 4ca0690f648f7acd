"""Maintains the agent's part of its ManagedCluster's status: conditions, version, resources and claims.

Watches that object on the hub, and nodes, claims, properties and managed namespaces on the cluster.
"""

from typing import Any

from msgspec.structs import replace

from muster.agent.registration.cluster_info import select_claims, sum_resources
from muster.agent.registration.namespaces import ManagedNamespaces
from muster.agent.registration.probe import ApiServerProbe
from muster.agent.sealing_keys import SealingKeys
from muster.agent.settings import AgentSettings
from muster.api.builtin import NODES
from muster.api.cluster import (
    ACCEPTED,
    AVAILABLE,
    CERTIFICATE_ROTATED,
    CLAIMS,
    CLAIMS_OMITTED,
    CLUSTERS,
    JOINED,
    NAMESPACE_AVAILABLE,
    SEALING_KEY_CLAIM,
    Claim,
    ClusterStatus,
    ClusterVersion,
    ManagedCluster,
)
from muster.api.conditions import condition, find, is_true, merged
from muster.api.gateway import TUNNEL_CONNECTED
from muster.api.inventory import PROPERTIES
from muster.api.meta import Condition
from muster.api.reasons import cluster as reasons
from muster.errors import MusterError
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

EVENT_SOURCE = "klusterlet-agent"
NAMESPACE_RETRY_SECONDS = 15
_JOINED = condition(JOINED, True, reasons.JOINED, "The cluster's agent has joined the hub")


class ClusterStatusController(Controller):
    name = "cluster-status"
    workers = 1

    def __init__(
        self,
        hub: Manager,
        cluster: Manager,
        clusters: Informer[ManagedCluster],
        probe: ApiServerProbe,
        keys: SealingKeys,
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self._events, self._probe, self._settings = hub.events, probe, settings
        self._rotation_conditions: list[Condition] = []
        self._tunnel: list[Condition] = []
        self.knows_tunnel = False  # Only the leader has one.
        self._has_fresh_heartbeat = False
        probe.on_change = self._enqueue

        def own_key(_: Any) -> list[str]:
            return [settings.cluster_name]

        self._clusters, self._keys = self.watch(clusters), keys
        self.watch(keys.informer, own_key)
        self._nodes = self.watch(
            cluster.informers.of(NODES), own_key, when=lambda node: (node.spec, node.status)
        )
        self._claims = self.watch(cluster.informers.of(CLAIMS), own_key)
        # This cache is optional, because another program's CRD may not serve this version.
        self._properties = cluster.informers.of(PROPERTIES)
        self.follow(self._properties, own_key)
        self._namespaces = ManagedNamespaces(cluster, hub.client.server)
        self.watch(self._namespaces.informer, own_key)

    def on_heartbeat(self, succeeded: bool) -> None:
        self._has_fresh_heartbeat = succeeded
        self._enqueue()

    def on_certificate_rotation(self, error: MusterError | None) -> None:
        reason = reasons.CERTIFICATE_UPDATE_FAILED if error else reasons.CERTIFICATE_UPDATED
        message = str(error or "The agent has renewed its credential")
        self._rotation_conditions = [condition(CERTIFICATE_ROTATED, not error, reason, message)]
        self._enqueue()

    def on_tunnel(self, state: Condition | None) -> None:
        self._tunnel, self.knows_tunnel = [state] if state else [], True
        self._enqueue()

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or not is_true(cluster.status.conditions, ACCEPTED) or not self._probe.version:
            return None
        if not self._properties.synced.is_set() and self._properties.error is None:
            return 0.1
        # Once a cluster has joined, the hub takes a missing key for an agent that cannot open Secrets.
        if not self._keys.public:
            return None
        before = find(cluster.status.conditions, AVAILABLE)
        # Overwrite the hub's Unknown at most once per heartbeat. Otherwise both would write in a loop while
        # heartbeats do not arrive, and then the hub is right.
        marked_unknown = before is not None and before.status == "Unknown"
        if marked_unknown and not self._has_fresh_heartbeat:
            return None
        available = self._available_condition()
        status = cluster.status if self._probe.problem else await self._observed_status(cluster)
        conditions = merged(status.conditions, _JOINED, available, *self._rotation_conditions)
        if self.knows_tunnel:
            conditions = [
                x for x in merged(conditions, *self._tunnel) if self._tunnel or x.type != TUNNEL_CONNECTED
            ]
        claims = [claim for claim in status.cluster_claims if claim.name != SEALING_KEY_CLAIM]
        claims.append(Claim(SEALING_KEY_CLAIM, self._keys.public))
        await self._clusters.update_status(
            cluster, replace(status, conditions=conditions, cluster_claims=claims)
        )
        if marked_unknown:
            self._has_fresh_heartbeat = False
        if before is None or before.status != available.status:
            down = bool(self._probe.problem)
            reason = reasons.EVENT_UNAVAILABLE if down else reasons.EVENT_AVAILABLE
            self._events.record(EVENT_SOURCE, CLUSTERS, cluster, reason, available.message, warning=down)
        applied = all(is_true(entry.conditions, NAMESPACE_AVAILABLE) for entry in status.managed_namespaces)
        return None if applied else NAMESPACE_RETRY_SECONDS

    def _enqueue(self) -> None:
        self.queue.add(self._settings.cluster_name)

    def _available_condition(self) -> Condition:
        if problem := self._probe.problem:
            return condition(AVAILABLE, False, reasons.API_SERVER_UNAVAILABLE, problem)
        return condition(AVAILABLE, True, reasons.AVAILABLE, "The cluster's API server is healthy")

    async def _observed_status(self, cluster: ManagedCluster) -> ClusterStatus:
        limit, suffixes = self._settings.max_custom_claims, self._settings.reserved_claim_suffixes
        claims, omitted = select_claims([*self._claims, *self._properties], limit, suffixes)
        conditions = cluster.status.conditions
        if omitted:
            message = f"Empty, too long or beyond the limit of {limit} custom claims: {', '.join(omitted)}"
            conditions = merged(
                conditions, condition(CLAIMS_OMITTED, True, reasons.CLAIMS_DO_NOT_FIT, message)
            )
        return ClusterStatus(
            conditions=[entry for entry in conditions if omitted or entry.type != CLAIMS_OMITTED],
            version=ClusterVersion(self._probe.version),
            # Add-ons put their own keys in capacity, so keys that no node reports are kept.
            capacity=cluster.status.capacity | sum_resources(node.status.capacity for node in self._nodes),
            allocatable=sum_resources(
                node.status.allocatable for node in self._nodes if not node.spec.unschedulable
            ),
            cluster_claims=claims,
            managed_namespaces=await self._namespaces.sync(cluster),
        )
