"""Removes a hub or an agent, and then its operator. It can be repeated after an interruption."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from muster.admin.operators.deployment import (
    find_operator,
    no_operator_error,
    operator_selector,
    refuse_if_helm_managed,
)
from muster.admin.operators.waiting import Pending, Waiter
from muster.api import builtin, cluster_manager
from muster.api.cluster import CLUSTER_LABEL, HUB_NAMESPACE, LEASE_NAME
from muster.api.cluster_manager import ClusterManager
from muster.api.conditions import find
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Object, Resource
from muster.api.operator import DELETING, PULL_SECRET
from muster.api.work import APPLIED_WORKS
from muster.errors import MusterError
from muster.install import hub_setup, namespaces
from muster.install.objects import DEPLOYMENTS, PODS, reference
from muster.install.operators import AGENT, HUB, MUSTER_LABELS, Side, operator_manifests
from muster.kube.client import Client
from muster.kube.errors import KubeError, NotFound
from muster.text import listed


async def uninstall_operator(
    client: Client,
    side: Side,
    name: str,
    waiter: Waiter,
    *,
    keep_objects: bool = False,
    keep_operator: bool = False,
) -> None:
    operator = await find_operator(client, side)
    if not keep_operator:
        refuse_if_helm_managed(operator, "helm uninstall")
    owner = await client.find(side.resource, name)
    if operator is None and (owner or not await client.find(builtin.CLUSTER_ROLES, side.operator_name)):
        raise no_operator_error(client, side)
    if owner is not None:
        await _refuse_if_in_use(client, side, owner, keep_objects)
        await client.delete(side.resource, owner)
        await waiter.until(partial(_check_deleted, client, side, owner))
    if keep_operator:
        return
    if others := ", ".join(other.name for other in await client.list(side.resource)):
        if owner is None:
            raise MusterError(f"there is no {side.resource.kind} {name}; --name takes {others}")
        waiter.report(f"The operator is kept for {others}.")
        return
    await _remove_operator(client, side, operator.metadata.namespace if operator else HUB_NAMESPACE, waiter)


async def _refuse_if_in_use(
    client: Client, side: Side, owner: ClusterManager | Klusterlet, keep_objects: bool
) -> None:
    """Checked before the deletion, which cannot be undone even while a finalizer blocks it."""
    if owner.spec and owner.spec.deploy_option and owner.spec.deploy_option.mode.endswith("Hosted"):
        return
    if side is HUB:
        forced = owner.metadata.annotations.get(cluster_manager.FORCE_REMOVAL) == "true"
        if not forced and (clusters := await hub_setup.list_cluster_names(client)):
            raise MusterError(
                f"the hub still has clusters: {clusters}. Remove them with `muster unjoin` first"
            )
    elif not keep_objects:
        with suppress(NotFound):
            if works := sorted(
                applied.spec.manifest_work_name for applied in await client.list(APPLIED_WORKS)
            ):
                raise MusterError(
                    f"the cluster still has works: {listed(works)}\n"
                    "Run `muster unjoin` on the hub first, or pass --keep-objects to leave their objects running."
                )


async def _check_deleted(client: Client, side: Side, owner: Object) -> Pending | None:
    live = await client.find(side.resource, owner.name)
    if live is None or live.metadata.uid != owner.metadata.uid:
        return None
    blocked = find(live.status.conditions, DELETING) if live.status else None
    return Pending(blocked.message if blocked else f"Waiting for the operator to remove the {side.runs}")


async def _remove_operator(client: Client, side: Side, namespace: str, waiter: Waiter) -> None:
    _, _, account, role, binding, deployment = operator_manifests(side, "any", namespace)
    await _delete(client, *reference(deployment))

    async def check_pods_gone() -> Pending | None:
        pods = await client.list(PODS, namespace, labels=operator_selector(side))
        return Pending("Waiting for the operator's pods to terminate") if pods else None

    await waiter.until(check_pods_gone)
    await _delete(client, *reference(account))
    await _delete(client, *reference(binding))
    await _delete(client, builtin.LEASES, side.operator_name, namespace)
    other_side = AGENT if side is HUB else HUB
    secret = await client.find(builtin.SECRETS, PULL_SECRET, namespace)
    other_operator = await client.find(DEPLOYMENTS, other_side.operator_name, namespace)
    if secret and not other_operator and MUSTER_LABELS.items() <= secret.metadata.labels.items():
        await client.delete(builtin.SECRETS, secret)
    unused = [] if other_operator else [namespace]
    if side is HUB and not await hub_setup.list_cluster_names(client):
        unused += [name for name in hub_setup.HUB_NAMESPACES if name != namespace]
        unused += [leftover.name for leftover in await client.list(builtin.NAMESPACES, labels=CLUSTER_LABEL)]
        for request in await client.list(builtin.SIGNING_REQUESTS, labels=CLUSTER_LABEL):
            await client.delete(builtin.SIGNING_REQUESTS, request)
    await _delete_empty_namespaces(client, unused, waiter.report)
    # The ClusterRole goes last: it tells a repeated command that an uninstall is unfinished.
    await _delete(client, *reference(role))


async def _delete_empty_namespaces(
    client: Client, names: Sequence[str], report: Callable[[str], None]
) -> None:
    def is_cluster_lease(plural: str, obj: Object) -> bool:
        return (plural, obj.name) == ("leases", LEASE_NAME)

    try:
        kinds = await namespaces.discover_kinds(client) if names else []
        for name in names:
            if blocker := await namespaces.delete_if_empty(client, name, kinds, is_cluster_lease):
                report(f"The namespace {name} is kept, since it holds {blocker}.")
    except KubeError as error:
        report(f"Namespaces are kept, since it is not certain that they are empty: {error}")


async def _delete(client: Client, resource: Resource[Any], name: str, namespace: str) -> None:
    if live := await client.find(resource, name, namespace):
        await client.delete(resource, live)
