"""Accepting and denying clusters."""

from collections.abc import Sequence
from contextlib import suppress

from muster import clock
from muster.api import cluster as names
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.meta import Json
from muster.api.reasons import cluster as reasons
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.pki.requests import IneligibleRequest, approve, is_for_cluster, requested_user

POLL_SECONDS = 0.1
AGENT_START_SECONDS = 5  # An agent that has only just started gets this long to create its request.
_BOOTSTRAP_USER = f"system:serviceaccount:{names.HUB_NAMESPACE}:{names.BOOTSTRAP_ACCOUNT}"


async def get_cluster(hub: Client, name: str, wait_seconds: float = 0) -> ManagedCluster:
    """Returns the cluster, waiting up to `wait_seconds` for it to appear."""
    deadline = clock.monotonic() + wait_seconds
    while (cluster := await hub.find(CLUSTERS, name)) is None:
        if clock.monotonic() >= deadline:
            raise MusterError(f"there is no cluster {name!r}; `muster get clusters` lists them")
        await clock.sleep(POLL_SECONDS)
    return cluster


async def pending_requests(hub: Client, name: str) -> list[SigningRequest]:
    requests = await hub.list(SIGNING_REQUESTS, labels=f"{names.CLUSTER_LABEL}={name}")
    return [request for request in requests if request.pending and is_for_cluster(request)]


def choose_requests(
    cluster: ManagedCluster, pending: Sequence[SigningRequest], named: str = "", *, readmitting: bool = False
) -> list[SigningRequest]:
    """The requests to approve. Unless it is clear which agent is the cluster's, the user must name one."""
    users: dict[str, str] = {}
    for request in pending:
        from_bootstrap = (
            names.BOOTSTRAP_GROUP in request.spec.groups or request.spec.username == _BOOTSTRAP_USER
        )
        try:
            user = requested_user(request)
            if not from_bootstrap and request.name != named:
                raise IneligibleRequest(
                    f"it comes from {request.spec.username}, which is not a bootstrap identity"
                )
            users[request.name] = user
        except IneligibleRequest as error:
            if request.name == named:
                raise MusterError(f"the request {named} cannot be approved: {error}") from None
    if named:
        return [request for request in pending if request.name == named]
    known = cluster.metadata.annotations.get(names.AGENT_USER)
    if known in users.values():
        return [request for request in pending if users.get(request.name) == known]
    if known and readmitting:
        return []  # Undoing a denial readmits the known agent. Another agent's request must not block that.
    if users and (known or len(set(users.values())) > 1):
        choices = ", ".join(f"{request} (agent {user.rpartition(':')[2]})" for request, user in users.items())
        problem = "a new agent asks" if known else "several agents ask"
        raise MusterError(
            f"{problem} to be {cluster.name}: {choices}\nIf one is yours, name it with --request."
        )
    return [request for request in pending if request.name in users]


async def accept(hub: Client, name: str, *, request: str = "", timeout: float = 60) -> ManagedCluster:
    """Accepts the cluster and approves its agent. Returns when it is Available, or the wait times out."""
    names.check_label_name(name, "cluster")
    began = clock.monotonic()
    cluster = await get_cluster(hub, name, min(timeout, AGENT_START_SECONDS))
    if request and all(pending.name != request for pending in await pending_requests(hub, name)):
        raise MusterError(f"{name} has no pending certificate request {request!r}")
    joined = find(cluster.status.conditions, names.JOINED) is not None
    agent_expected = readmitting = joined and not cluster.spec.hub_accepts_client
    while True:
        if cluster.deleting:
            raise MusterError(f"{name} is being removed; accept it once it is gone and has joined again")
        with suppress(Conflict):
            pending = await pending_requests(hub, name)
            chosen = choose_requests(cluster, pending, request, readmitting=readmitting)
            cluster = await _accept_and_approve(hub, cluster, chosen)
            agent_expected |= bool(chosen) or names.AGENT_USER in cluster.metadata.annotations
            waited = clock.monotonic() - began
            if is_ready(cluster) or waited >= (
                timeout if agent_expected else min(timeout, 2 * AGENT_START_SECONDS)
            ):
                return cluster
        await clock.sleep(POLL_SECONDS)
        cluster = await get_cluster(hub, name)


def is_ready(cluster: ManagedCluster) -> bool:
    return cluster.takes_work and is_true(cluster.status.conditions, names.AVAILABLE)


async def _accept_and_approve(
    hub: Client, cluster: ManagedCluster, requests: Sequence[SigningRequest]
) -> ManagedCluster:
    """Accepts before it approves, so that the agent's access is there by the time it has its certificate."""
    patch: Json = {} if cluster.spec.hub_accepts_client else {"spec": {"hubAcceptsClient": True}}
    if requests:
        patch["metadata"] = {"annotations": {names.AGENT_USER: requested_user(requests[0])}}
    cluster = await hub.update(CLUSTERS, cluster, patch)
    for request in requests:
        await approve(hub, request, reasons.APPROVED_BY_COMMAND, "Approved with `muster accept`")
    return cluster


async def deny(hub: Client, name: str, *, timeout: float = 30) -> None:
    """Returns once the hub has revoked the cluster's access. Its works and their objects stay."""
    names.check_label_name(name, "cluster")
    await get_cluster(hub, name)
    cluster = await hub.patch(CLUSTERS, name, "", {"spec": {"hubAcceptsClient": False}})
    deadline = clock.monotonic() + timeout
    while (accepted := find(cluster.status.conditions, names.ACCEPTED)) and accepted.reason != reasons.DENIED:
        if clock.monotonic() >= deadline:
            raise MusterError(
                f"{name} is marked as denied, but still has its access; is `muster hub` running?"
            )
        await clock.sleep(POLL_SECONDS)
        cluster = await get_cluster(hub, name)
