"""Maintains the agent's part of its ManagedCluster's status: conditions, version, resources and claims.

Watches that object on the hub, and nodes, claims, properties and managed namespaces on the cluster.
"""

from typing import Any

from msgspec.structs import replace

from muster.agent.registration import facts
from muster.agent.registration.namespaces import AVAILABLE as NAMESPACE_AVAILABLE
from muster.agent.registration.namespaces import ManagedNamespaces
from muster.agent.registration.probe import Probe
from muster.agent.settings import AgentSettings
from muster.api import cluster as names
from muster.api.builtin import NODES
from muster.api.cluster import ClusterStatus, ClusterVersion, ManagedCluster
from muster.api.conditions import condition, find, is_true, merged
from muster.api.inventory import PROPERTIES
from muster.api.meta import Condition
from muster.errors import MusterError
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

CLAIMS_OMITTED = "ClusterClaimsOmitted"
RETRY_SECONDS = 15
_JOINED = condition(names.JOINED, True, names.JOINED, "The cluster's agent has joined the hub")


class StatusReport(Controller):
    name = "cluster-status"
    workers = 1

    def __init__(
        self,
        hub: Manager,
        cluster: Manager,
        own: Informer[ManagedCluster],
        probe: Probe,
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self._events, self._probe, self._settings = hub.events, probe, settings
        self._rotated: list[Condition] = []
        self._heard = False
        probe.on_change = self._due

        def this(_: Any) -> list[str]:
            return [settings.cluster_name]

        self._own = self.watch(own)
        self._nodes = self.watch(
            cluster.informers.of(NODES), this, when=lambda node: (node.spec, node.status)
        )
        self._claims = self.watch(cluster.informers.of(names.CLAIMS), this)
        self._properties = cluster.informers.of(
            PROPERTIES
        )  # Another program's CRD may not serve this version.
        self.follow(self._properties, this)
        self._namespaces = ManagedNamespaces(cluster, hub.client.server)
        self.watch(self._namespaces.informer, this)

    def heartbeat(self, succeeded: bool) -> None:
        self._heard = succeeded
        self._due()

    def certificate_rotated(self, error: MusterError | None) -> None:
        reason = "ClientCertificateUpdateFailed" if error else "ClientCertificateUpdated"
        message = str(error or "The agent has renewed its certificate")
        self._rotated = [condition(names.CERTIFICATE_ROTATED, not error, reason, message)]
        self._due()

    async def reconcile(self, key: str) -> float | None:
        cluster = self._own.get(key)
        if (
            cluster is None
            or not is_true(cluster.status.conditions, names.ACCEPTED)
            or not self._probe.version
        ):
            return None
        if not self._properties.synced.is_set() and self._properties.error is None:
            return 0.1
        before = find(cluster.status.conditions, names.AVAILABLE)
        # The hub's Unknown is overruled once for each heartbeat. More would be a quarrel, and the hub is right.
        overruling = before is not None and before.status == "Unknown"
        if overruling and not self._heard:
            return None
        available = self._availability()
        status = cluster.status if self._probe.problem else await self._described(cluster)
        conditions = merged(status.conditions, _JOINED, available, *self._rotated)
        await self._own.update_status(cluster, replace(status, conditions=conditions))
        self._heard = self._heard and not overruling
        if before is None or before.status != available.status:
            down = bool(self._probe.problem)
            event = "Unavailable" if down else "Available"
            self._events.record(
                "klusterlet-agent", names.CLUSTERS, cluster, event, available.message, warning=down
            )
        applied = all(is_true(each.conditions, NAMESPACE_AVAILABLE) for each in status.managed_namespaces)
        return None if applied else RETRY_SECONDS

    def _due(self) -> None:
        self.queue.add(self._settings.cluster_name)

    def _availability(self) -> Condition:
        if problem := self._probe.problem:
            return condition(names.AVAILABLE, False, "ManagedClusterKubeAPIServerUnavailable", problem)
        return condition(
            names.AVAILABLE, True, "ManagedClusterAvailable", "The cluster's API server is healthy"
        )

    async def _described(self, cluster: ManagedCluster) -> ClusterStatus:
        limit, suffixes = self._settings.max_custom_claims, self._settings.reserved_claim_suffixes
        claims, omitted = facts.claims([*self._claims, *self._properties], limit, suffixes)
        conditions = cluster.status.conditions
        if omitted:
            message = f"Empty, too long or beyond the limit of {limit} custom claims: {', '.join(omitted)}"
            conditions = merged(conditions, condition(CLAIMS_OMITTED, True, "ClaimsDoNotFit", message))
        return ClusterStatus(
            conditions=[each for each in conditions if omitted or each.type != CLAIMS_OMITTED],
            version=ClusterVersion(self._probe.version),
            # Add-ons put their own keys in capacity, so keys that no node reports are kept.
            capacity=cluster.status.capacity | facts.totals(node.status.capacity for node in self._nodes),
            allocatable=facts.totals(
                node.status.allocatable for node in self._nodes if not node.spec.unschedulable
            ),
            cluster_claims=claims,
            managed_namespaces=await self._namespaces.sync(cluster),
        )
