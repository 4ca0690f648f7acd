"""Accepting and denying clusters."""

from collections.abc import Sequence
from contextlib import suppress

from muster import clock
from muster.api import cluster as names
from muster.api.builtin import NAMESPACES, SigningRequest
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.join_request import JoinRequest
from muster.api.meta import Json
from muster.api.reasons import cluster as reasons
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden
from muster.manifests.compare import digest
from muster.pki.requests import (
    NEVER_SIGNS,
    SIGNING_SECONDS,
    IneligibleRequest,
    Request,
    approve,
    asks_for,
    is_unsigned,
    list_requests,
    requested_user,
)
from muster.pki.users import is_same_agent, without_joining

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


async def pending_requests(hub: Client, name: str) -> list[Request]:
    return [request for request in await list_requests(hub, name) if request.pending]


def choose_requests(
    cluster: ManagedCluster, pending: Sequence[Request], named: str = "", *, readmitting: bool = False
) -> list[Request]:
    """The requests to approve. Unless it is clear which agent is the cluster's, the user must name one."""
    users: dict[str, str] = {}
    for request in pending:
        try:
            user = requested_user(request)
            if not _is_from_bootstrap(request) and request.name != named:
                raise IneligibleRequest(
                    f"it comes from {request.spec.username}, which is not a bootstrap identity"
                )
            users[request.name] = user
        except IneligibleRequest as error:
            if request.name == named:
                raise MusterError(f"the request {named} cannot be approved: {error}") from None
    if named:
        return [request for request in pending if request.name == named]
    known, asking = cluster.metadata.annotations.get(names.AGENT_USER, ""), set(users.values())
    if known and known not in asking and readmitting:
        return []  # Undoing a denial readmits the known agent. Another agent's request must not block that.
    # The known agent asks under a new name when it joins again, or changes its driver.
    candidates = asking & {known} or {user for user in asking if not known or is_same_agent(user, known)}
    if asking and len(candidates) != 1:
        choices = ", ".join(
            f"{request.name} (agent {_agent_of(request)})" for request in pending if request.name in users
        )
        problem = "several agents ask" if candidates else "a new agent asks"
        raise MusterError(
            f"{problem} to be {cluster.name}: {choices}\nIf one is yours, name it with --request."
        )
    return [request for request in pending if users.get(request.name) in candidates]


def _is_from_bootstrap(request: Request) -> bool:
    if isinstance(request, JoinRequest):
        return True  # Unlike a certificate request, an agent cannot create one with its own credential.
    return names.BOOTSTRAP_GROUP in request.spec.groups or request.spec.username == _BOOTSTRAP_USER


def _agent_of(request: Request) -> str:
    if isinstance(request, JoinRequest):
        return request.spec.agent
    return without_joining(requested_user(request)).rpartition(":")[2]


async def accept(
    hub: Client, name: str, *, request: str = "", timeout: float = 60, seen_labels: str = ""
) -> ManagedCluster:
    """Accepts the cluster and approves its agent. Returns when it is Available, or the wait times out.

    It also returns once the approved request has gone unsigned for too long, which `check_signed` reports.
    `seen_labels` is the digest of the labels that the user was shown.
    """
    names.check_label_name(name, "cluster")
    began = approved_at = clock.monotonic()
    cluster = await get_cluster(hub, name, min(timeout, AGENT_START_SECONDS))
    if request and all(pending.name != request for pending in await pending_requests(hub, name)):
        raise MusterError(f"{name} has no pending request {request!r}")
    if not is_true(cluster.status.conditions, names.ACCEPTED):
        with suppress(Forbidden):  # The hub checks it too.
            if conflict := names.namespace_conflict(await hub.find(NAMESPACES, name)):
                raise MusterError(f"{name} cannot be accepted: {conflict}")
    joined = find(cluster.status.conditions, names.JOINED) is not None
    agent_expected = readmitting = joined and not cluster.spec.hub_accepts_client
    settled = False
    while True:
        if cluster.deleting:
            raise MusterError(f"{name} is being removed; accept it once it is gone and has joined again")
        if seen_labels not in ("", digest(cluster.metadata.labels)):
            raise MusterError(f"the labels of {name} have changed since you looked, so nothing was done")
        with suppress(Conflict):
            requests = await list_requests(hub, name)
            # Once one agent is approved, a request that arrives during the wait is not what the user has seen.
            pending = [
                item
                for item in requests
                if item.pending and (not settled or asks_for(item, cluster.agent_user))
            ]
            chosen = choose_requests(cluster, pending, request, readmitting=readmitting)
            cluster = await _accept_and_approve(hub, cluster, chosen)
            if chosen:
                settled, approved_at = True, clock.monotonic()
            agent_expected |= names.AGENT_USER in cluster.metadata.annotations
            if unsigned := _unsigned(cluster, requests):
                done = clock.monotonic() - approved_at >= SIGNING_SECONDS
            else:
                done = is_ready(cluster) and not chosen
            patience = timeout if agent_expected or unsigned else min(timeout, 2 * AGENT_START_SECONDS)
            if done or clock.monotonic() - began >= patience:
                return cluster
        await clock.sleep(POLL_SECONDS)
        cluster = await get_cluster(hub, name)


async def check_signed(hub: Client, cluster: ManagedCluster) -> None:
    """Raises if the request of the cluster's agent is approved, and has no certificate."""
    if unsigned := _unsigned(cluster, await list_requests(hub, cluster.name)):
        raise MusterError(
            f"{cluster.name} is accepted, but the hub has not signed its certificate request {unsigned[0].name}.\n"
            f"{NEVER_SIGNS}. Otherwise check its kube-controller-manager."
        )


def _unsigned(cluster: ManagedCluster, requests: Sequence[Request]) -> list[SigningRequest]:
    return [
        request
        for request in requests
        if isinstance(request, SigningRequest)
        and is_unsigned(request)
        and request.spec.username != cluster.agent_user
        and asks_for(request, cluster.agent_user)
    ]


def is_ready(cluster: ManagedCluster) -> bool:
    return cluster.takes_work and is_true(cluster.status.conditions, names.AVAILABLE)


async def _accept_and_approve(
    hub: Client, cluster: ManagedCluster, requests: Sequence[Request]
) -> ManagedCluster:
    """Accepts before it approves, so that the agent's access is there by the time it has its certificate."""
    patch: Json = {} if cluster.spec.hub_accepts_client else {"spec": {"hubAcceptsClient": True}}
    annotations: Json = {names.DENIED: None} if names.DENIED in cluster.metadata.annotations else {}
    if requests and (user := requested_user(requests[0])) != cluster.agent_user:
        annotations[names.AGENT_USER] = user
    cluster = await hub.update(
        CLUSTERS, cluster, patch | ({"metadata": {"annotations": annotations}} if annotations else {})
    )
    for request in requests:
        if isinstance(
            request, SigningRequest
        ):  # The annotation is all the approval that a JoinRequest needs.
            await approve(hub, request, reasons.APPROVED_BY_COMMAND, "Approved with `muster accept`")
    return cluster


async def deny(hub: Client, name: str, *, timeout: float = 30) -> None:
    """Returns once the hub has revoked the cluster's access. Its works and their objects stay."""
    names.check_label_name(name, "cluster")
    patch: Json = {"spec": {"hubAcceptsClient": False}}
    if find((await get_cluster(hub, name)).status.conditions, names.JOINED) is None:
        patch["metadata"] = {"annotations": {names.DENIED: "true"}}
    cluster = await hub.patch(CLUSTERS, name, "", patch)
    deadline = clock.monotonic() + timeout
    while (accepted := find(cluster.status.conditions, names.ACCEPTED)) and accepted.reason != reasons.DENIED:
        if clock.monotonic() >= deadline:
            raise MusterError(
                f"{name} is marked as denied, but still has its access; is `muster hub` running?"
            )
        await clock.sleep(POLL_SECONDS)
        cluster = await get_cluster(hub, name)
