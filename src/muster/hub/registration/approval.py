"""Approves certificate renewals and, for the listed users, the first request of a new cluster.

Watches certificate requests and clusters. It never denies or signs. Where it withholds an approval that was
expected, an annotation on the request says why.
"""

from collections.abc import Collection

from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import ACCEPTED, AGENT_USER, CLUSTER_LABEL, CLUSTERS, JOINED, REGISTER_GROUP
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


class Approval(Controller):
    name = "approval"

    def __init__(self, hub: Manager, auto_approve_users: Collection[str]) -> None:
        super().__init__()
        self._client, self._trusted = hub.client, auto_approve_users
        self._requests = self.watch(hub.informers.of(SIGNING_REQUESTS, label=CLUSTER_LABEL))
        by_cluster = self._requests.index("cluster", owner_of)
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS),
            lambda cluster: [request.name for request in by_cluster[cluster.name]],
            when=lambda cluster: find(cluster.status.conditions, ACCEPTED),
        )

    async def reconcile(self, key: str) -> float | None:
        request = self._requests.get(key)
        if request is None or not request.pending or not is_for_cluster(request):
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

    async def _renew(self, request: SigningRequest) -> float | None:
        spec = request.spec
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
        cluster = self._clusters.get(request.metadata.labels[CLUSTER_LABEL])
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
