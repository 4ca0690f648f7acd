"""Credentials for running a hub or an agent outside a pod, with the same RBAC that an operator would grant."""

from dataclasses import replace

import msgspec

from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE
from muster.api.meta import Json
from muster.install import process_rbac
from muster.install.cluster_setup import install_cluster
from muster.install.ensure import wait_until
from muster.install.gateway import gateway_access
from muster.install.objects import apply_all
from muster.install.process_rbac import Account
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection

NAME = "muster"  # Used in RBAC names where a ClusterManager's or Klusterlet's name would be.
DECADE = 10 * 365 * 86400


async def connect_hub(admin: Client, seconds: int = DECADE) -> Connection:
    """Installs the hub process's RBAC on a hub, and returns a connection as its service account."""
    account = process_rbac.hub_account(NAME, HUB_NAMESPACE)
    parts = process_rbac.hub_access, process_rbac.addon_access, process_rbac.conversion_access
    await apply_all(admin, [manifest for part in parts for manifest in part(NAME, account)])
    return await _connect(admin, account, seconds, verb="create", resource="secrets", namespace=HUB_NAMESPACE)


async def connect_gateway(admin: Client, seconds: int = DECADE) -> Connection:
    account = Account(f"{NAME}-gateway-sa", HUB_NAMESPACE)
    await apply_all(admin, gateway_access(account))
    return await _connect(admin, account, seconds, verb="create", resource="secrets", namespace=HUB_NAMESPACE)


async def connect_agent(
    admin: Client, namespace: str = AGENT_NAMESPACE, *, any_kind: bool = False, seconds: int = DECADE
) -> Connection:
    """Like `connect_hub`, for the agent in this namespace. With `any_kind`, it may apply objects of any kind."""
    name = NAME if namespace == AGENT_NAMESPACE else f"{NAME}-{namespace}"
    account = process_rbac.agent_account(name, namespace)
    await install_cluster(admin, namespace)
    parts = [
        process_rbac.agent_access,
        process_rbac.agent_state_access,
        *([process_rbac.any_kind_access] if any_kind else []),
    ]
    await apply_all(admin, [manifest for part in parts for manifest in part(name, account)])
    # The role `admin` is aggregated by the controller manager, which on a new cluster may not have run yet.
    return await _connect(admin, account, seconds, verb="create", group="apps", resource="deployments")


async def request_token(client: Client, account: Account, seconds: int) -> tuple[str, str]:
    """Returns a service account token and its expiry time. The server may shorten the lifetime."""
    path = SERVICE_ACCOUNTS.path(*account, "token")
    response = await client.request("POST", path, {"spec": {"expirationSeconds": seconds}})
    status: Json = msgspec.json.decode(response)["status"]
    return status["token"], status["expirationTimestamp"]


async def _connect(admin: Client, account: Account, seconds: int, **sample_request: str) -> Connection:
    """Waits until the RBAC is in effect, which the sample request shows."""
    await wait_until(
        lambda: subject_is_allowed(admin, {"user": account.user}, **sample_request),
        f"{account.user} has no access",
    )
    token, _ = await request_token(admin, account, seconds)
    return replace(admin.transport.connection.anonymous(), token=token)
