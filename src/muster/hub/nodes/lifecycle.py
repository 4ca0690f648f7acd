"""Maintains each FleetNode's status and lease, marks it Unknown when renewals stop, and revokes it on deletion.

Watches nodes. The lease is timed on the hub's own clock, and only while the hub is connected to NATS. So neither a
wrong clock on a node nor an outage of the hub or of NATS marks a node Unknown.
"""

import math

import msgspec
from msgspec.structs import replace

from muster import clock
from muster.api.builtin import LEASES
from muster.api.conditions import condition, find, merged
from muster.api.meta import Condition, OwnerReference
from muster.api.node import (
    ADDRESSES_FOUND,
    FLEET_NODES,
    NAMESPACE,
    NODE_FINALIZER,
    READY,
    REGION_LABEL,
    FleetNode,
    Host,
    is_label_value,
)
from muster.api.reasons import node as reasons
from muster.api.times import timestamp
from muster.bus.authority import NODE_JWT_SECONDS
from muster.bus.messages import CredentialGrant, Empty, LeaseRenewal, RequestRejected, StatusReport
from muster.hub.accidents import is_collateral
from muster.hub.nodes.bus import NodeBus
from muster.kube.errors import NotFound
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

RENEW_JWT_SECONDS = 30 * 86400
MAX_REPORT_BYTES = 64 << 10

_READY = condition(READY, True, reasons.AGENT_READY, "The agent is renewing its lease")
_STOPPED = condition(READY, False, reasons.AGENT_STOPPED, "The agent was shut down")
_LEASE_EXPIRED = condition(READY, None, reasons.STATUS_UNKNOWN, "The agent has stopped renewing its lease")
_NEVER_REPORTED = condition(READY, None, reasons.STATUS_NEVER_UPDATED, "No agent has reported for this node")


class NodeLifecycleController(Controller):
    name = "nodes"

    def __init__(self, hub: Manager, bus: NodeBus, lease_seconds: float) -> None:
        super().__init__()
        self._client, self._bus, self._lease_seconds = hub.client, bus, lease_seconds
        self._last_seen: dict[str, float] = {}
        self.nodes = self.watch(hub.informers.of(FLEET_NODES))
        self.needs(bus.revocations)
        self._by_key = self.nodes.index("key", lambda node: [node.spec.public_key])
        self.nodes.listen(self._forget)
        bus.listeners.append(self._queue_all)

    def with_key(self, key: str) -> FleetNode | None:
        holders = self._by_key[key]
        return holders[0] if len(holders) == 1 else None

    async def reconcile(self, key: str) -> float | None:
        node = self.nodes.get(key)
        if node is None:
            return None
        if node.deleting:
            await self._remove(node)
            return None
        if node.spec.public_key:
            node = await self.nodes.add_finalizers(node, NODE_FINALIZER)
        ready, connected_since = find(node.status.conditions, READY), self._bus.up_since
        if connected_since is None or (ready and ready.status != "True"):
            return None
        now = clock.monotonic()
        silent_since = max(self._last_seen.setdefault(node.metadata.uid, now), connected_since)
        if (left := silent_since + self._lease_seconds / (1 if ready else 4) - now) > 0:
            return left
        await self._write_status(node, node.status.host, _LEASE_EXPIRED if ready else _NEVER_REPORTED)
        return None

    async def report(self, node: FleetNode, report: StatusReport) -> Empty:
        if len(msgspec.json.encode(report)) > MAX_REPORT_BYTES:
            raise RequestRejected(f"the node's status is over the limit of {MAX_REPORT_BYTES >> 10} KiB")
        self._last_seen[node.metadata.uid] = clock.monotonic()
        labels = {
            name: value
            for name, value in _labels(report.host).items()
            if node.metadata.labels.get(name) != value
        }
        if not report.host.region and node.metadata.labels.get(REGION_LABEL) == node.status.host.region:
            labels[REGION_LABEL] = None
        if labels:
            node = await self.nodes.update(node, {"metadata": {"labels": labels}})
        problem = report.address_problem
        found = condition(
            ADDRESSES_FOUND,
            not problem,
            reasons.NO_ADDRESS if problem else reasons.DETECTED,
            problem or "Both addresses were detected",
        )
        await self._write_status(node, report.host, _READY, found)
        return Empty()

    async def renew(self, node: FleetNode, renewal: LeaseRenewal) -> CredentialGrant:
        self._last_seen[node.metadata.uid] = clock.monotonic()
        ready = find(node.status.conditions, READY)
        # A restarted agent becomes Ready only with a report, since its addresses and settings may have changed.
        if ready and ready.reason == reasons.STATUS_UNKNOWN:
            await self._write_status(node, node.status.host, _READY)
        await self._write_lease(node)
        authority = self._bus.authority
        due = renewal.jwt_expires < clock.now() + NODE_JWT_SECONDS - RENEW_JWT_SECONDS
        jwt = authority.node_jwt(node.spec.public_key, node.name) if authority and due else ""
        return CredentialGrant(jwt, self._lease_seconds)

    async def leave(self, node: FleetNode, _: Empty) -> Empty:
        await self._write_status(node, node.status.host, _STOPPED)
        return Empty()

    async def _write_status(self, node: FleetNode, host: Host, *conditions: Condition) -> None:
        status = replace(node.status, host=host, conditions=merged(node.status.conditions, *conditions))
        await self.nodes.update_status(node, status)

    async def _write_lease(self, node: FleetNode) -> None:
        owner = OwnerReference(FLEET_NODES.api_version, FLEET_NODES.kind, node.name, node.metadata.uid)
        spec = {
            "holderIdentity": node.name,
            "leaseDurationSeconds": math.ceil(self._lease_seconds),
            "renewTime": timestamp(micro=True),
        }
        body = LEASES.body(node.name, NAMESPACE, {"ownerReferences": [owner]}, spec=spec)
        try:
            await self._client.patch(LEASES, node.name, NAMESPACE, body)
        except NotFound:
            await self._client.create(LEASES, body)

    async def _remove(self, node: FleetNode) -> None:
        if NODE_FINALIZER in node.metadata.finalizers:
            # A revocation is for good, and would lock the machine out of a restored hub.
            if node.spec.public_key and not await is_collateral(self._client, FLEET_NODES, node):
                await self._bus.revoke(node.spec.public_key)
            await self.nodes.remove_finalizers(node, NODE_FINALIZER)
            logs.info("node removed", node=node.name)

    def _forget(self, old: FleetNode | None, new: FleetNode | None) -> None:
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            self._last_seen.pop(old.metadata.uid, None)

    def _queue_all(self) -> None:
        for node in self.nodes:
            self.queue.add(node.key)


def _labels(host: Host) -> dict[str, str | None]:
    """The only labels that a node can set on itself."""
    labels = {
        "kubernetes.io/os": host.os,
        "kubernetes.io/arch": host.architecture,
        "kubernetes.io/hostname": host.hostname,
        REGION_LABEL: host.region,
    }
    return {name: value for name, value in labels.items() if is_label_value(value)}
