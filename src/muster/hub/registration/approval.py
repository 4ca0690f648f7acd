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
)
from muster.api.conditions import find
from muster.api.times import timestamp
from muster.hub.registration.grants import owner_of
from muster.kube.access import allowed
from muster.pki.requests import NOT_APPROVED, Ineligible, approve, is_for_cluster, requested_user
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

REASON = "AutoApprovedByHubCSRApprovingController"
AUTO_ACCEPTED = "open-cluster-management.io/automatically-accepted-on"
RECHECK_SECONDS = 10


def latest_agents(cluster: ManagedCluster, requests: Iterable[SigningRequest]) -> set[str]:
    """Who was last admitted as this cluster's agent, renewals aside. Several if it was in the same second."""
    admitted: list[tuple[str, str]] = []
    for request in filter(is_for_cluster, requests):
        times = [each.last_update_time or "" for each in request.status.conditions if each.type == "Approved"]
        with suppress(Ineligible):
            if times and (user := requested_user(request)) != request.spec.username:
                admitted.append((max(times), user))
    # An approval from before the cluster was made was for an earlier one of its name.
    latest = max([cluster.metadata.creation_timestamp or "", *(when for when, _ in admitted)])
    return {user for when, user in admitted if when == latest}


class Approval(Controller):
    name = "approval"

    def __init__(self, hub: Manager, auto_approve_users: Collection[str]) -> None:
        super().__init__()
        self._client, self._trusted = hub.client, auto_approve_users
        self._requests = self.watch(hub.informers.of(SIGNING_REQUESTS, label=CLUSTER_LABEL))
        by_cluster = self._by_cluster = self._requests.index("cluster", owner_of)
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
            await self._note_agent(request.metadata.labels[CLUSTER_LABEL])
            return None
        try:
            user = requested_user(request)
            if request.spec.username == user:
                return await self._renew(request)
            if request.spec.username in self._trusted:
                await self._admit(request, user)
        except Ineligible as error:
            await self._explain(request, str(error))
        return None

    async def _note_agent(self, name: str) -> None:
        """Follows approvals that were given with kubectl or clusteradm."""
        cluster = self._clusters.get(name)
        if cluster is None or cluster.deleting:
            return
        latest = latest_agents(cluster, self._by_cluster[name])
        if latest and cluster.metadata.annotations.get(AGENT_USER) not in latest:
            await self._clusters.update(cluster, {"metadata": {"annotations": {AGENT_USER: min(latest)}}})

    async def _renew(self, request: SigningRequest) -> float | None:
        spec, cluster = request.spec, self._clusters.get(request.metadata.labels[CLUSTER_LABEL])
        if cluster and cluster.metadata.annotations.get(AGENT_USER, spec.username) != spec.username:
            raise Ineligible(
                f"another agent has taken its place, as the cluster's annotation {AGENT_USER} says"
            )
        subject = {"user": spec.username, "uid": spec.uid, "groups": spec.groups, "extra": spec.extra}
        renewal = {
            "group": REGISTER_GROUP,
            "resource": "managedclusters",
            "subresource": "clientcertificates",
        }
        if await allowed(self._client, subject, verb="renew", **renewal):
            self._requests.observe(await approve(self._client, request, REASON, "Renewal by the same agent"))
            return None
        await self._explain(request, "its cluster is not accepted")
        return RECHECK_SECONDS if cluster and cluster.spec.hub_accepts_client else None  # RBAC may be behind.

    async def _admit(self, request: SigningRequest, user: str) -> None:
        """A name goes to the first agent that asks. Nobody takes over a member, or undoes a denial, this way."""
        cluster = self._clusters.get(request.metadata.labels[CLUSTER_LABEL])
        if cluster is None or cluster.deleting:
            raise Ineligible("there is no such cluster")
        annotations, conditions = cluster.metadata.annotations, cluster.status.conditions
        if find(conditions, JOINED) or annotations.get(AGENT_USER, user) != user:
            raise Ineligible("the name belongs to an agent already; an administrator must approve another")
        if not cluster.spec.hub_accepts_client and (
            AUTO_ACCEPTED in annotations or find(conditions, ACCEPTED)
        ):
            raise Ineligible("the cluster has been denied")
        if AGENT_USER not in annotations:
            marks = {"annotations": {AUTO_ACCEPTED: timestamp(), AGENT_USER: user}}
            await self._clusters.update(cluster, {"metadata": marks, "spec": {"hubAcceptsClient": True}})
        self._requests.observe(await approve(self._client, request, REASON, "Requested by a trusted user"))

    async def _explain(self, request: SigningRequest, cause: str) -> None:
        if request.metadata.annotations.get(NOT_APPROVED) != cause:
            await self._requests.update(request, {"metadata": {"annotations": {NOT_APPROVED: cause}}})
