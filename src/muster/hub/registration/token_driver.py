"""Maintains what a cluster with the token driver has: a service account, a copy of its ManagedCluster, and answers.

Watches clusters, those accounts and copies, and JoinRequests. The cluster's agent annotation is the approval: a
request is answered if its agent and key give that user, so an agent whose token is lost needs no second approval.
"""

from collections.abc import Collection

from muster import clock
from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.cluster import (
    ACCOUNTS_NAMESPACE,
    CLUSTER_LABEL,
    CLUSTERS,
    MAX_TOKEN_SECONDS,
    ManagedCluster,
    cluster_label_of,
    namespace_conflict,
)
from muster.api.join_request import JOIN_REQUESTS, JoinRequest, JoinRequestStatus
from muster.api.meta import Object
from muster.api.times import timestamp, unix_time
from muster.hub.objects import ensure
from muster.hub.registration.approval import accept_new_cluster, annotate
from muster.hub.registration.cluster_access import ClusterAccess
from muster.install import cluster_mirror
from muster.install.accounts import request_token
from muster.install.process_rbac import Account
from muster.kube.absence import find_strictly
from muster.pki.requests import NOT_APPROVED, IneligibleRequest, public_key_of, requested_user
from muster.pki.tokens import seal
from muster.pki.users import account_of
from muster.runtime.controller import Controller, namespace_of
from muster.runtime.manager import Manager

ANSWERED_SECONDS = 60
UNANSWERED_SECONDS = 86400


class TokenDriverController(Controller):
    name = "token-driver"

    def __init__(self, hub: Manager, access: ClusterAccess, auto_approve_users: Collection[str]) -> None:
        super().__init__()
        self._client, self._access, self._trusted_users = hub.client, access, auto_approve_users
        self._requests = self.watch(hub.informers.of(JOIN_REQUESTS), cluster_label_of)
        self._requests_by_cluster = self._requests.index("cluster", cluster_label_of)
        self._accounts = self.watch(
            hub.informers.of(SERVICE_ACCOUNTS, ACCOUNTS_NAMESPACE, label=CLUSTER_LABEL), cluster_label_of
        )
        self._accounts_by_cluster = self._accounts.index("cluster", cluster_label_of)
        mirrors = cluster_mirror.MIRRORS.seen_as(Object)
        self._mirrors = self.watch(hub.informers.of(mirrors, name=cluster_mirror.NAME), namespace_of)
        self._clusters = self.watch(hub.informers.of(CLUSTERS), self._key_if_concerned)
        self.watch(
            access.namespaces, lambda namespace: self._key_if_concerned(self._clusters.get(namespace.name))
        )

    def _key_if_concerned(self, cluster: ManagedCluster | None) -> list[str]:
        if cluster and (account_of(cluster.agent_user) or self._requests_by_cluster[cluster.name]):
            return [cluster.name]
        return []

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        account = account_of(cluster.agent_user) if cluster else ""
        await self._revoke_others(key, account)
        if cluster and account:
            body = SERVICE_ACCOUNTS.body(account, ACCOUNTS_NAMESPACE, {"labels": {CLUSTER_LABEL: key}})
            await ensure(self._accounts, body)
            await self._update_mirror(cluster)
        delays = [await self._handle(request) for request in self._requests_by_cluster[key]]
        return min(filter(None, delays), default=None)

    async def _revoke_others(self, name: str, account: str) -> None:
        """Deleting an account voids all of its tokens, so the server, and not the cache, says which one is current."""
        others = [live for live in self._accounts_by_cluster[name] if live.name != account]
        mirror = None if account else self._mirrors.get(cluster_mirror.NAME, name)
        unused = mirror if mirror and cluster_mirror.is_mirror(mirror) else None
        if not others and not unused:
            return
        cluster = await find_strictly(self._client, CLUSTERS, name)
        if account != (account_of(cluster.agent_user) if cluster else ""):
            return  # The watch has yet to report that.
        if cluster and cluster.has_unrecorded_agent and self._access.bound_user(name):
            return  # The annotation is about to be restored.
        if unused:
            await self._mirrors.delete(unused)
        for live in others:
            await self._accounts.delete(live)

    async def _update_mirror(self, cluster: ManagedCluster) -> None:
        namespace = self._access.namespaces.get(cluster.name)
        if namespace is None or namespace.deleting or namespace_conflict(namespace):
            return
        if not cluster_mirror.is_current(self._mirrors.get(cluster_mirror.NAME, cluster.name), cluster):
            # Unlike a create, an apply carries the name, so the hub needs no right to other ConfigMaps.
            self._mirrors.observe(
                await self._client.apply(self._mirrors.resource, cluster_mirror.manifest(cluster))
            )

    async def _handle(self, request: JoinRequest) -> float | None:
        """Returns the seconds until the request is to be deleted."""
        if request.pending:
            left = unix_time(request.metadata.creation_timestamp or "") + UNANSWERED_SECONDS - clock.now()
        else:
            left = unix_time(request.status.answer_time or timestamp(0)) + ANSWERED_SECONDS - clock.now()
        if left <= 0:
            await self._requests.delete(request)
            return None
        if request.pending:
            try:
                await self._answer_if_approved(request)
            except IneligibleRequest as error:
                await annotate(self._requests, request, NOT_APPROVED, str(error))
        return left

    async def _answer_if_approved(self, request: JoinRequest) -> None:
        user, name = requested_user(request), request.spec.cluster_name
        cluster = self._clusters.get(name)
        if cluster is None or cluster.agent_user != user:
            if request.spec.username in self._trusted_users:
                await accept_new_cluster(self._clusters, self._access, name, user)
        elif cluster.takes_work:
            account = Account(account_of(user), ACCOUNTS_NAMESPACE)
            token, _ = await request_token(self._client, account, MAX_TOKEN_SECONDS)
            answer = JoinRequestStatus(seal(token, public_key_of(request)), timestamp())
            await self._requests.update_status(request, answer)
