"""The limit: only the writes that the protocol needs, sent by a client that has nothing to decide."""

import asyncio
from collections.abc import Sequence
from typing import Any

from muster.api import builtin
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, merged
from muster.api.meta import Condition, Json, Resource
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, PLACEMENTS, SATISFIED
from muster.api.times import timestamp
from muster.api.work import APPLIED_WORK_FINALIZER, APPLIED_WORKS, WORK_FINALIZER, WORKS, hub_hash
from muster.install import cluster_rbac
from muster.kube.client import Client
from tests.support.objects import CONFIG_MAPS


async def apply_work(hub: Client, cluster: Client, work: Json) -> None:
    """For a work of ConfigMaps: two writes to the hub, two to its record and one for each manifest."""
    name, namespace = work["metadata"]["name"], work["metadata"]["namespace"]
    spec = {"hubHash": hub_hash(hub.server), "manifestWorkName": name}
    record, _ = await asyncio.gather(
        cluster.create(
            APPLIED_WORKS, APPLIED_WORKS.body(name, "", {"finalizers": [APPLIED_WORK_FINALIZER]}, spec=spec)
        ),
        hub.patch(WORKS, name, namespace, {"metadata": {"finalizers": [WORK_FINALIZER]}}),
    )
    owner = {
        "apiVersion": APPLIED_WORKS.api_version,
        "kind": APPLIED_WORKS.kind,
        "name": name,
        "uid": record.metadata.uid,
    }
    applied, reported = [], []
    for ordinal, manifest in enumerate(work["spec"]["workload"]["manifests"]):
        metadata = manifest["metadata"] | {"ownerReferences": [owner]}
        made = await cluster.create(CONFIG_MAPS, manifest | {"metadata": metadata})
        where = {"version": "v1", "resource": CONFIG_MAPS.plural, **manifest["metadata"]}
        applied.append(where | {"uid": made.metadata.uid})
        conditions = _true("Applied", "Available", "StatusFeedbackSynced")
        reported.append({"resourceMeta": where | {"ordinal": ordinal}, "conditions": conditions})
    await _report(cluster, APPLIED_WORKS, name, "", appliedResources=applied)
    conditions = _true("Applied", "Available")
    await _report(hub, WORKS, name, namespace, conditions=conditions, resourceStatus={"manifests": reported})


async def accept(hub: Client, name: str) -> None:
    """Eight writes."""
    labels = {names.CLUSTER_LABEL: name}
    taint = {"key": names.UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": timestamp()}
    finalizers = [names.RESOURCE_FINALIZER, names.ACCESS_FINALIZER]
    await hub.patch(CLUSTERS, name, "", {"metadata": {"finalizers": finalizers}, "spec": {"taints": [taint]}})
    await hub.create(builtin.NAMESPACES, builtin.NAMESPACES.body(name, "", {"labels": labels}))
    await hub.create(builtin.CLUSTER_ROLES, cluster_rbac.cluster_role(name, labels))
    await hub.create(builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.cluster_role_binding(name, labels))
    for binding in cluster_rbac.role_bindings(name, labels):
        await hub.create(builtin.ROLE_BINDINGS, binding)
    spec = {"holderIdentity": names.LEASE_NAME, "renewTime": timestamp(micro=True)}
    await hub.create(
        builtin.LEASES, builtin.LEASES.body(names.LEASE_NAME, name, {"labels": labels}, spec=spec)
    )
    await _report(hub, CLUSTERS, name, "", conditions=_true(names.ACCEPTED))


async def decide(hub: Client, name: str, namespace: str, clusters: Sequence[str]) -> None:
    """Three writes."""
    page = f"{name}-decision-1"
    await hub.create(DECISIONS, DECISIONS.body(page, namespace, {"labels": {PLACEMENT_LABEL: name}}))
    decisions = [{"clusterName": cluster, "reason": ""} for cluster in clusters]
    await _report(hub, DECISIONS, page, namespace, decisions=decisions)
    conditions = _true(SATISFIED)
    await _report(
        hub, PLACEMENTS, name, namespace, conditions=conditions, numberOfSelectedClusters=len(clusters)
    )


async def configure(hub: Client, addon: str, cluster: str) -> None:
    await _report(hub, ADDONS, addon, cluster, conditions=_true("Configured"))


async def _report(
    client: Client, resource: Resource[Any], name: str, namespace: str, **status: object
) -> None:
    await client.patch(resource, name, namespace, {"status": status}, "status")


def _true(*types: str) -> list[Condition]:
    return merged([], *(condition(type, True, type, "Written by the bare client") for type in types))
