"""Installs an operator with its ClusterManager or Klusterlet, for `muster init` and `muster join`."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.admin.operators import readiness
from muster.admin.operators.deployment import find_operator, keep_customizations, refuse_if_helm_managed
from muster.admin.operators.waiting import Waiter
from muster.api import builtin, klusterlet
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE
from muster.api.meta import Json
from muster.api.operator import OperatorStatus
from muster.errors import MusterError
from muster.install import hub_setup
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import AGENT, HUB, Side
from muster.install.progress import DeploymentProgress
from muster.kube.client import Client


class JoinSettings(NamedTuple):
    """The settings of an existing Klusterlet that a repeated join keeps."""

    namespace: str
    any_kind: bool
    tunnel: bool


async def install_operator(
    client: Client, side: Side, manifests: Sequence[Json], waiter: Waiter | None
) -> OperatorStatus:
    """Applies manifests from `install.operators`, and waits if given a waiter. Returns their object's status."""
    if side is HUB:
        await hub_setup.check_hub_version(client)
    ocm_operator = await client.find(DEPLOYMENTS, side.name, HUB_NAMESPACE)
    if ocm_operator and DeploymentProgress.of(ocm_operator).wanted:
        raise MusterError(f"OCM's operator {ocm_operator.key} runs on {client.server}; see `muster migrate`")
    operator = await find_operator(client, side)
    refuse_if_helm_managed(operator, "helm upgrade")
    if operator and operator.metadata.namespace != HUB_NAMESPACE:
        raise MusterError(f"the operator {operator.key} is already installed; use `muster upgrade`")
    await hub_setup.install_manifests(client, keep_customizations(manifests, operator))
    name, image = manifests[-1]["metadata"]["name"], manifests[-1]["spec"][side.image_field]
    if waiter:
        await readiness.wait_for_operator(client, side, HUB_NAMESPACE, image, waiter)
        await readiness.wait_for_installation(client, side, name, image, waiter)
        if side is AGENT:
            await readiness.wait_for_join_request(client, name, waiter)
    return (await client.get(side.resource, name)).status or OperatorStatus()


async def existing_join_settings(client: Client, cluster_name: str) -> JoinSettings:
    """Raises if the cluster has already joined under another name."""
    existing = await client.find(AGENT.resource, AGENT.name)
    namespace = existing.spec.namespace if existing and existing.spec else ""
    secret = await client.find(builtin.SECRETS, klusterlet.IDENTITY_SECRET, namespace or AGENT_NAMESPACE)
    data = secret.data if secret else {}
    stored_name = data.get("cluster-name", b"") if data.get("tls.crt") or data.get("token") else b""
    if stored_name not in (b"", cluster_name.encode()):
        joined_as = stored_name.decode(errors="replace")
        raise MusterError(
            f"{client.server} has joined as {joined_as} already; "
            f"run `muster unjoin {joined_as}` and `muster uninstall agent`"
        )
    any_kind = existing is not None and existing.metadata.annotations.get(klusterlet.ANY_KIND) == "true"
    tunnel = existing is None or existing.metadata.annotations.get(klusterlet.TUNNEL) != "false"
    return JoinSettings(namespace, any_kind, tunnel)
