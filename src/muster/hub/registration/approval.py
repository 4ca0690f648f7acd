"""Approves certificate renewals and, for the listed users, the first request of a new cluster.

Watches certificate requests and clusters. It never denies or signs. Where it withholds an approval that was
expected, an annotation on the request says why.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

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
from muster.api.reasons import cluster as reasons
from muster.api.times import timestamp
from muster.kube.access import subject_is_allowed
from muster.pki.requests import NOT_APPROVED, IneligibleRequest, approve, is_for_cluster, requested_user
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

AUTO_ACCEPTED_ANNOTATION = "open-cluster-management.io/automatically-accepted-on"
RECHECK_SECONDS = 10


def last_approved_agents(cluster: ManagedCluster, requests: Iterable[SigningRequest]) -> set[str]:
    """The agent user approved last for this cluster, ignoring renewals. Several if approved in the same second."""
    approvals: list[tuple[str, str]] = []
    for request in filter(is_for_cluster, requests):
        times = [
            entry.last_update_time or "" for entry in request.status.conditions if entry.type == "Approved"
        ]
        with suppress(IneligibleRequest):
            if times and (user := requested_user(request)) != request.spec.username:
                approvals.append((max(times), user))
    # An approval from before the cluster was created was for an earlier cluster of the same name.
    latest = max([cluster.metadata.creation_timestamp or "", *(when for when, _ in approvals)])
    return {user for when, user in approvals if when == latest}


class ApprovalController(Controller):
    name = "approval"

    def __init__(self, hub: Manager, auto_approve_users: Collection[str]) -> None:
        super().__init__()
        self._client, self._trusted_users = hub.client, auto_approve_users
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
                await self._approve_new_cluster(request, user)
        except IneligibleRequest as error:
            await self._annotate_not_approved(request, str(error))
        return None

    async def _record_agent(self, name: str) -> None:
        """Updates the cluster's agent annotation after an approval that was given with kubectl or clusteradm."""
        cluster = self._clusters.get(name)
        if cluster is None or cluster.deleting:
            return
        latest = last_approved_agents(cluster, self._by_cluster[name])
        if latest and cluster.metadata.annotations.get(AGENT_USER) not in latest:
            await self._clusters.update(cluster, {"metadata": {"annotations": {AGENT_USER: min(latest)}}})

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
            await self._approve(request, "Renewal by the same agent")
            return None
        await self._annotate_not_approved(request, "its cluster is not accepted")
        return RECHECK_SECONDS if cluster and cluster.spec.hub_accepts_client else None  # RBAC may lag.

    async def _approve_new_cluster(self, request: SigningRequest, user: str) -> None:
        """Accepts a new cluster for the first agent that asks. It never replaces an agent or undoes a denial."""
        cluster = self._clusters.get(request.metadata.labels[CLUSTER_LABEL])
        if cluster is None or cluster.deleting:
            raise IneligibleRequest("there is no such cluster")
        annotations, conditions = cluster.metadata.annotations, cluster.status.conditions
        if find(conditions, JOINED) or annotations.get(AGENT_USER, user) != user:
            raise IneligibleRequest(
                "the name belongs to an agent already; an administrator must approve another"
            )
        if not cluster.spec.hub_accepts_client and (
            AUTO_ACCEPTED_ANNOTATION in annotations or find(conditions, ACCEPTED)
        ):
            raise IneligibleRequest("the cluster has been denied")
        if AGENT_USER not in annotations:
            metadata = {"annotations": {AUTO_ACCEPTED_ANNOTATION: timestamp(), AGENT_USER: user}}
            await self._clusters.update(cluster, {"metadata": metadata, "spec": {"hubAcceptsClient": True}})
        await self._approve(request, "Requested by a trusted user")

    async def _approve(self, request: SigningRequest, message: str) -> None:
        self._requests.observe(await approve(self._client, request, reasons.AUTO_APPROVED, message))

    async def _annotate_not_approved(self, request: SigningRequest, cause: str) -> None:
        if request.metadata.annotations.get(NOT_APPROVED) != cause:
            await self._requests.update(request, {"metadata": {"annotations": {NOT_APPROVED: cause}}})
