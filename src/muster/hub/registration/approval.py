"""Approves certificate renewals and, for the listed users, the first request of a new cluster.

Watches certificate requests and clusters. It never denies or signs. Where it withholds an approval that was
expected, an annotation on the request says why.
"""

from collections.abc import Collection

from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import (
    ACCEPTED,
    AGENT_USER,
    CLUSTER_LABEL,
    CLUSTERS,
    JOINED,
    REGISTER_GROUP,
    ManagedCluster,
    cluster_label_of,
)
from muster.api.conditions import find
from muster.api.meta import T
from muster.api.reasons import cluster as reasons
from muster.api.times import timestamp
from muster.hub.registration.cluster_access import ClusterAccess, NamespaceTaken
from muster.kube.access import subject_is_allowed
from muster.pki.requests import (
    APPROVED_FOR,
    NOT_APPROVED,
    IneligibleRequest,
    approve,
    asks_for,
    is_for_cluster,
    last_approved,
    requested_user,
)
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

AUTO_ACCEPTED_ANNOTATION = "open-cluster-management.io/automatically-accepted-on"
RECHECK_SECONDS = 10


async def accept_new_cluster(
    clusters: Informer[ManagedCluster], access: ClusterAccess, name: str, user: str
) -> None:
    """Accepts a new cluster for the first agent that asks. It never replaces an agent or undoes a denial."""
    cluster = clusters.get(name)
    if cluster is None or cluster.deleting:
        raise IneligibleRequest("there is no such cluster")
    annotations, conditions = cluster.metadata.annotations, cluster.status.conditions
    if find(conditions, JOINED) or annotations.get(AGENT_USER, user) != user:
        raise IneligibleRequest("the name belongs to an agent already; an administrator must approve another")
    if not cluster.spec.hub_accepts_client and (
        AUTO_ACCEPTED_ANNOTATION in annotations or find(conditions, ACCEPTED)
    ):
        raise IneligibleRequest("the cluster has been denied")
    if AGENT_USER not in annotations:
        try:
            await access.check_namespace(name)
        except NamespaceTaken as error:
            raise IneligibleRequest(str(error)) from None
        metadata = {"annotations": {AUTO_ACCEPTED_ANNOTATION: timestamp(), AGENT_USER: user}}
        await clusters.update(cluster, {"metadata": metadata, "spec": {"hubAcceptsClient": True}})


async def annotate(requests: Informer[T], request: T, key: str, value: str) -> None:
    if request.metadata.annotations.get(key) != value:
        await requests.update(request, {"metadata": {"annotations": {key: value}}})


class ApprovalController(Controller):
    name = "approval"

    def __init__(self, hub: Manager, access: ClusterAccess, auto_approve_users: Collection[str]) -> None:
        super().__init__()
        self._client, self._access, self._trusted_users = hub.client, access, auto_approve_users
        self._requests = self.watch(hub.informers.of(SIGNING_REQUESTS, label=CLUSTER_LABEL))
        by_cluster = self._by_cluster = self._requests.index("cluster", cluster_label_of)
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS),
            lambda cluster: [request.name for request in by_cluster[cluster.name]],
            when=lambda cluster: (
                find(cluster.status.conditions, ACCEPTED),
                cluster.metadata.annotations.get(AGENT_USER),
            ),
        )

    async def reconcile(self, key: str) -> float | None:
        request = self._requests.get(key)
        if request is None or not is_for_cluster(request):
            return None
        if not request.pending:
            await self._record_agent(request.metadata.labels[CLUSTER_LABEL])
            return None
        try:
            user = requested_user(request)
            if request.spec.username == user:
                return await self._approve_renewal(request)
            if request.spec.username in self._trusted_users:
                await accept_new_cluster(
                    self._clusters, self._access, request.metadata.labels[CLUSTER_LABEL], user
                )
                await self._approve(request, "Requested by a trusted user")
        except IneligibleRequest as error:
            await annotate(self._requests, request, NOT_APPROVED, str(error))
        return None

    async def _record_agent(self, name: str) -> None:
        """Updates the cluster's agent annotation after an approval that was given with kubectl or clusteradm."""
        cluster = self._clusters.get(name)
        if cluster is None or cluster.deleting:
            return
        requests = self._by_cluster[name]
        if any(request.pending and asks_for(request, cluster.agent_user) for request in requests):
            return  # `muster accept` has set the annotation, and is about to approve.
        latest = last_approved(cluster, requests)
        new = [request for request in latest if not _is_recorded(request)]
        if new and not any(asks_for(request, cluster.agent_user) for request in latest):
            await annotate(self._clusters, cluster, AGENT_USER, min(map(requested_user, new)))
        for request in new:  # So that it counts neither a second time, nor for a later cluster of this name.
            await annotate(self._requests, request, APPROVED_FOR, cluster.metadata.uid)

    async def _approve_renewal(self, request: SigningRequest) -> float | None:
        spec, cluster = request.spec, self._clusters.get(request.metadata.labels[CLUSTER_LABEL])
        if cluster and cluster.metadata.annotations.get(AGENT_USER, spec.username) != spec.username:
            raise IneligibleRequest(
                f"another agent has taken its place, as the cluster's annotation {AGENT_USER} says"
            )
        subject = {"user": spec.username, "uid": spec.uid, "groups": spec.groups, "extra": spec.extra}
        renewal = {
            "group": REGISTER_GROUP,
            "resource": "managedclusters",
            "subresource": "clientcertificates",
        }
        if await subject_is_allowed(self._client, subject, verb="renew", **renewal):
            if cluster:
                await annotate(self._clusters, cluster, AGENT_USER, spec.username)
            await self._approve(request, "Renewal by the same agent")
            return None
        await annotate(self._requests, request, NOT_APPROVED, "its cluster is not accepted")
        return RECHECK_SECONDS if cluster and cluster.spec.hub_accepts_client else None  # RBAC may lag.

    async def _approve(self, request: SigningRequest, message: str) -> None:
        self._requests.observe(await approve(self._client, request, reasons.AUTO_APPROVED, message))


def _is_recorded(request: SigningRequest) -> bool:
    """Whether the cluster's annotation has been set for this approval. `muster accept` does that itself."""
    by_command = any(entry.reason == reasons.APPROVED_BY_COMMAND for entry in request.status.conditions)
    return by_command or APPROVED_FOR in request.metadata.annotations
