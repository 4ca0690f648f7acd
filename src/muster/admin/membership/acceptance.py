"""Accepting, denying and removing clusters."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from muster import clock
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.meta import Json, Object, Resource
from muster.api.work import KEEP_OBJECTS, WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.pki.requests import Ineligible, approve, is_for_cluster, requested_user
from muster.runtime.tasks import map_concurrently

POLL_SECONDS = 0.1
ARRIVAL_SECONDS = 5  # An agent that has only just started gets this long to make its request.
AGENT_SECONDS = 15  # What a forced removal allows an agent that is Available.
QUIET_SECONDS = 3  # A removal that takes less says nothing of what it waits for.
_WORKS = WORKS.seen_as(Object)
_BOOTSTRAP_USER = f"system:serviceaccount:{names.HUB_NAMESPACE}:{names.BOOTSTRAP_ACCOUNT}"


async def cluster_named(hub: Client, name: str, patience: float = 0) -> ManagedCluster:
    deadline = clock.monotonic() + patience
    while (cluster := await hub.find(CLUSTERS, name)) is None:
        if clock.monotonic() >= deadline:
            raise MusterError(f"there is no cluster {name!r}; `muster get clusters` lists them")
        await clock.sleep(POLL_SECONDS)
    return cluster


async def open_requests(hub: Client, name: str) -> list[SigningRequest]:
    listed = await hub.list(SIGNING_REQUESTS, labels=f"{names.CLUSTER_LABEL}={name}")
    return [request for request in listed if request.pending and is_for_cluster(request)]


def choose_requests(
    cluster: ManagedCluster, pending: Sequence[SigningRequest], named: str = "", *, readmitting: bool = False
) -> list[SigningRequest]:
    """The requests to approve. Where they do not all come from the cluster's one agent, a person must choose."""
    users: dict[str, str] = {}
    for request in pending:
        from_bootstrap = (
            names.BOOTSTRAP_GROUP in request.spec.groups or request.spec.username == _BOOTSTRAP_USER
        )
        try:
            user = requested_user(request)
            if not from_bootstrap and request.name != named:
                raise Ineligible(f"it comes from {request.spec.username}, who is no bootstrap identity")
            users[request.name] = user
        except Ineligible as error:
            if request.name == named:
                raise MusterError(f"the request {named} cannot be approved: {error}") from None
    if named:
        return [request for request in pending if request.name == named]
    known = cluster.metadata.annotations.get(names.AGENT_USER)
    if known in users.values():
        return [request for request in pending if users.get(request.name) == known]
    if known and readmitting:
        return []  # Undoing a denial readmits the agent that it had. A stranger's request must not block that.
    if users and (known or len(set(users.values())) > 1):
        listed = ", ".join(f"{request} (agent {user.rpartition(':')[2]})" for request, user in users.items())
        problem = "a new agent asks" if known else "several agents ask"
        raise MusterError(
            f"{problem} to be {cluster.name}: {listed}\nIf one is yours, name it with --request."
        )
    return [request for request in pending if request.name in users]


async def accept(hub: Client, name: str, *, request: str = "", timeout: float = 60) -> ManagedCluster:
    """Accepts the cluster and approves its agent. Returns when it is Available, or when waiting is of no use."""
    names.check_label_name(name, "cluster")
    began = clock.monotonic()
    cluster = await cluster_named(hub, name, min(timeout, ARRIVAL_SECONDS))
    if request and all(each.name != request for each in await open_requests(hub, name)):
        raise MusterError(f"{name} has no pending certificate request {request!r}")
    joined = find(cluster.status.conditions, names.JOINED) is not None
    expected = readmitting = joined and not cluster.spec.hub_accepts_client
    while True:
        if cluster.deleting:
            raise MusterError(f"{name} is being removed; accept it once it has gone and joined again")
        with suppress(Conflict):
            pending = await open_requests(hub, name)
            chosen = choose_requests(cluster, pending, request, readmitting=readmitting)
            cluster = await _admit(hub, cluster, chosen)
            expected |= bool(chosen) or names.AGENT_USER in cluster.metadata.annotations
            waited = clock.monotonic() - began
            if is_ready(cluster) or waited >= (timeout if expected else min(timeout, 2 * ARRIVAL_SECONDS)):
                return cluster
        await clock.sleep(POLL_SECONDS)
        cluster = await cluster_named(hub, name)


def is_ready(cluster: ManagedCluster) -> bool:
    return cluster.takes_work and is_true(cluster.status.conditions, names.AVAILABLE)


async def _admit(hub: Client, cluster: ManagedCluster, requests: Sequence[SigningRequest]) -> ManagedCluster:
    """Acceptance comes first, so that the agent's access is there by the time it has its certificate."""
    patch: Json = {} if cluster.spec.hub_accepts_client else {"spec": {"hubAcceptsClient": True}}
    if requests:
        patch["metadata"] = {"annotations": {names.AGENT_USER: requested_user(requests[0])}}
    cluster = await hub.update(CLUSTERS, cluster, patch)
    for request in requests:
        await approve(hub, request, "ApprovedByMuster", "Approved with `muster accept`")
    return cluster


async def deny(hub: Client, name: str, *, timeout: float = 30) -> None:
    """Returns once the hub has taken the cluster's access away. Its works and their objects stay."""
    names.check_label_name(name, "cluster")
    await cluster_named(hub, name)
    cluster = await hub.patch(CLUSTERS, name, "", {"spec": {"hubAcceptsClient": False}})
    deadline = clock.monotonic() + timeout
    while (
        accepted := find(cluster.status.conditions, names.ACCEPTED)
    ) and accepted.reason != "HubClusterAdminDenied":
        if clock.monotonic() >= deadline:
            raise MusterError(
                f"{name} is marked as denied, but still has its access; is `muster hub` running?"
            )
        await clock.sleep(POLL_SECONDS)
        cluster = await cluster_named(hub, name)


async def remove(
    hub: Client,
    name: str,
    *,
    force: bool = False,
    keep_objects: bool = False,
    timeout: float = 120,
    progress: Callable[[str], None] = lambda _: None,
) -> None:
    """Removes the cluster from the hub, and with it what the hub delivered there.

    `keep_objects` leaves that in place. `force` does not wait for an agent to confirm anything.
    """
    cluster = await cluster_named(hub, name)
    if not force and not cluster.spec.hub_accepts_client and await hub.list(_WORKS, name):
        raise MusterError(
            f"{name} is denied, so its agent cannot finish its works.\n"
            f"Run `muster accept {name}` first, or pass --force to leave their objects on the cluster."
        )
    if keep_objects:
        await _orphan_works(hub, name)
    await hub.delete(CLUSTERS, cluster)
    # Letting go of works under a live agent would leave objects that it was about to remove.
    patience = min(AGENT_SECONDS, timeout / 2) if is_ready(cluster) else 0
    began, said, unconfirmed = clock.monotonic(), "", set()
    while (live := await hub.find(CLUSTERS, name)) and live.metadata.uid == cluster.metadata.uid:
        waiting = find(live.status.conditions, "Deleting")
        cause = waiting.message if waiting else "the hub has not begun; is `muster hub` running?"
        waited = clock.monotonic() - began
        if waited >= timeout:
            raise MusterError(f"{name} is still being removed after {timeout:g} s.\n{cause}")
        if force and waited >= patience:
            await _let_go(hub, ADDONS.seen_as(Object), name)
            unconfirmed |= await _let_go(hub, _WORKS, name)
        elif waiting and waiting.status == "False" and cause != said and waited >= QUIET_SECONDS:
            progress(said := cause)
        await clock.sleep(2 * POLL_SECONDS)
    if unconfirmed and not keep_objects:
        progress(f"The objects of these works may still be on {name}: {', '.join(sorted(unconfirmed))}")


async def _orphan_works(hub: Client, name: str) -> None:
    """Goes round until no work is new, since controllers may be adding some."""
    patch = {
        "metadata": {"annotations": {KEEP_OBJECTS: "true"}},
        "spec": {"deleteOption": {"propagationPolicy": "Orphan"}},
    }

    async def orphan(work: Object) -> None:
        with suppress(NotFound):
            await hub.patch(_WORKS, work.name, name, patch)

    done: set[str] = set()
    while works := [work for work in await hub.list(_WORKS, name) if work.metadata.uid not in done]:
        await map_concurrently(orphan, works)
        done |= {work.metadata.uid for work in works}


async def _let_go(hub: Client, resource: Resource[Object], name: str) -> set[str]:
    """The hub still decides the order: only what it has begun to delete loses its finalizers."""
    released = set()
    for obj in await hub.list(resource, name):
        if obj.deleting:
            with suppress(Conflict, NotFound):
                await hub.update(resource, obj, {"metadata": {"finalizers": []}})
                released.add(obj.name)
    return released
