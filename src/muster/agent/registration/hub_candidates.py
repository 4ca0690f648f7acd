"""Checks whether a hub would accept this cluster, and chooses among several."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from muster.agent.registration.bootstrap import BootstrapError, explain_rejected_token, require_cluster_api
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SIGNING_REQUESTS
from muster.api.cluster import ACCEPTED, CLUSTERS
from muster.api.conditions import find
from muster.errors import MusterError
from muster.install.cluster_mirror import find_own_cluster
from muster.kube.client import Client
from muster.kube.errors import Unreachable
from muster.kube.self_access import self_is_allowed
from muster.pki.identity import Identity
from muster.pki.requests import IneligibleRequest, list_requests, requested_user
from muster.pki.users import agent_user, is_same_agent

TIMEOUT_SECONDS = 15
_BOOTSTRAP_PERMISSIONS = (CLUSTERS, "create get"), (SIGNING_REQUESTS, "create get list watch")


@dataclass(frozen=True)
class HubCandidate:
    """The result of checking one hub."""

    hub: BootstrapKubeconfig
    problem: str = ""  # Why the hub cannot be used. Empty if it can.
    denied: bool = False
    # Someone has created the cluster there, unaccepted, to steer the agent to another hub.
    last_resort: bool = False
    standby_identity: Identity | None = (
        None  # A credential from an earlier join, which the hub still accepts.
    )


def best_candidate(candidates: list[HubCandidate]) -> HubCandidate | None:
    usable = (candidate for candidate in candidates if not candidate.problem)
    return min(usable, key=lambda candidate: candidate.last_resort, default=None)


async def check_hub(hub: BootstrapKubeconfig, store: IdentityStore) -> HubCandidate:
    server = hub.connection.server
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await _check_with_standby_identity(hub, store) or await _check_with_token(hub, store)
    except TimeoutError:
        return HubCandidate(hub, f"{server} does not answer in time")
    except (Unreachable, BootstrapError) as error:  # Their messages name the server.
        return HubCandidate(hub, str(error))
    except MusterError as error:
        return HubCandidate(hub, f"{server}: {error}")


async def _check_with_standby_identity(hub: BootstrapKubeconfig, store: IdentityStore) -> HubCandidate | None:
    with suppress(MusterError):
        if identity := await store.load_standby(hub.connection):
            async with Client(identity.connection()) as client:
                cluster = await find_own_cluster(client, identity)
            if cluster:
                accepted = cluster.spec.hub_accepts_client
                return HubCandidate(hub, standby_identity=identity) if accepted else _denied(hub)
    return None


async def _check_with_token(hub: BootstrapKubeconfig, store: IdentityStore) -> HubCandidate:
    identity = await store.load()
    async with Client(hub.connection) as client:
        with explain_rejected_token(client):
            await require_cluster_api(client)
            if missing := await _missing_permission(client):
                return HubCandidate(hub, f"{client.server} does not let the token {missing}")
            cluster = await client.find(CLUSTERS, identity.cluster_name)
            if cluster is None or cluster.spec.hub_accepts_client:
                return HubCandidate(hub)
            if find(cluster.status.conditions, ACCEPTED):
                return _denied(hub)
            # An unaccepted cluster that this agent created itself is only waiting for an administrator.
            return HubCandidate(hub, last_resort=not await _has_requested(client, identity))


async def _missing_permission(hub: Client) -> str:
    for resource, verbs in _BOOTSTRAP_PERMISSIONS:
        for verb in verbs.split():
            if not await self_is_allowed(hub, verb, resource):
                return f"{verb} {resource.plural}"
    return ""


def _denied(hub: BootstrapKubeconfig) -> HubCandidate:
    return HubCandidate(hub, f"{hub.connection.server} has denied this cluster", denied=True)


async def _has_requested(hub: Client, identity: Identity) -> bool:
    for request in await list_requests(hub, identity.cluster_name):
        with suppress(IneligibleRequest):
            if is_same_agent(requested_user(request), agent_user(identity.cluster_name, identity.agent_name)):
                return True
    return False
