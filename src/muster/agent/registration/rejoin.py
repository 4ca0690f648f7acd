"""Detects that the credential has stopped being the cluster's, and asks to join again.

A restarting API server briefly answers 401 and 403 to anyone, so those count only once they have lasted.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from muster import clock
from muster.agent.registration.bootstrap import ensure_managed_cluster, explain_rejected_token, join_hub
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTER_LABEL, CLUSTERS, JOINED, ManagedCluster
from muster.api.conditions import find
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized
from muster.pki.identity import SECRET, Identity
from muster.pki.requests import asks_for, last_approved
from muster.pki.users import is_same_agent
from muster.runtime import logs
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

POLL_SECONDS = 1
MISSING_SECONDS = 60  # Also gives an administrator time to stop the agent of a removed cluster.
REJECTED_SECONDS = 30


def needs_new_credential(cluster: ManagedCluster, user: str, requests: Sequence[SigningRequest]) -> bool:
    """Whether an agent that is kept out should ask again, and not wait for the hub or leave the name to another."""
    if cluster.deleting:
        return False
    if cluster.agent_user:
        return cluster.agent_user != user and is_same_agent(cluster.agent_user, user)
    # OCM's hub records no user, and Muster's takes a moment after an approval with kubectl.
    is_approved = any(asks_for(request, user) for request in last_approved(cluster, requests))
    return not is_approved and not find(cluster.status.conditions, JOINED)


class RejoinMonitor:
    def __init__(
        self,
        clusters: Informer[ManagedCluster],
        bootstrap: BootstrapKubeconfig,
        store: IdentityStore,
        identity: Callable[[], Identity],
        *,
        removed_at: float = -math.inf,
    ) -> None:
        """`identity` returns the current credential. `removed_at` is when the agent last saw its cluster removed."""
        self._clusters, self._bootstrap, self._store, self._identity = clusters, bootstrap, store, identity
        self._name, self._user = store.settings.cluster_name, identity().user()
        self.removed_at = removed_at
        self.admitted = (
            asyncio.Event()
        )  # Set once the hub has shown the cluster, and names no other agent for it.
        self.rejected = False
        self.problem = ""  # Why the agent is kept out, while it is.
        self._changed, self._joining = asyncio.Event(), asyncio.Lock()
        clusters.listen(lambda _old, _new: self._changed.set())

    async def run(self) -> None:
        """Returns when the agent has to start afresh, with the credential that is stored by then."""
        await race(self._wait_until_shut_out(), self._ask_when_kept_out(), self._follow_driver())

    async def _wait_until_shut_out(self) -> None:
        """The API server authorizes a watch only as it opens, so open ones would deliver the next agent's works."""
        uid, worked_at = "", clock.monotonic()
        while True:
            await pause(self._changed, POLL_SECONDS)
            cluster, error = self._clusters.get(self._name), self._clusters.error
            is_own = cluster is not None and cluster.agent_user in ("", self._user)
            if uid and (cluster is None or cluster.metadata.uid != uid):
                self.removed_at = clock.monotonic()
                return logs.warning("the hub has removed this cluster")
            if uid and not is_own:
                return logs.warning("the hub has approved another credential for this cluster")
            if cluster and is_own:
                uid, self.problem = cluster.metadata.uid, ""
                self.admitted.set()
            if not isinstance(error, Unauthorized) and not (uid and isinstance(error, Forbidden)):
                worked_at = clock.monotonic()
            elif clock.monotonic() - worked_at >= REJECTED_SECONDS:
                self.rejected = isinstance(error, Unauthorized)
                return logs.warning("the hub does not accept the credential")

    async def _ask_when_kept_out(self) -> None:
        """The old credential stays in use meanwhile: a restore, or an acceptance on OCM's hub, can revive it."""

        async def keep_asking() -> None:
            # Starting an agent is a request to join, so only a removal that it has seen makes it wait.
            due = self.removed_at + MISSING_SECONDS
            while True:
                await clock.sleep(POLL_SECONDS)
                clusters = self._clusters
                answered = isinstance(clusters.error, Forbidden) or (
                    clusters.synced.is_set() and not clusters.error
                )
                if answered and clock.monotonic() >= due:
                    if await self._should_ask():
                        await self._join()
                    else:
                        due = clock.monotonic() + MISSING_SECONDS

        await race(keep_asking(), self.admitted.wait())
        await asyncio.Future()

    async def _follow_driver(self) -> None:
        """Asks for the kind of credential that the bootstrap kubeconfig names, while the present one does the work."""
        while True:
            await self._bootstrap.wait_until_driver_differs(self._identity().driver)
            await self._join()

    async def _join(self) -> None:
        def on_waiting(cause: str) -> None:
            self.problem = "" if self.admitted.is_set() else cause

        async with self._joining:
            await join_hub(self._bootstrap, self._store, self._store.settings, on_waiting, self._identity())
            await clock.sleep(POLL_SECONDS)  # Storing the new credential ends this monitor.

    async def _should_ask(self) -> bool:
        """Recreates the ManagedCluster if it is missing."""
        settings = self._store.settings
        try:
            async with Client(self._bootstrap.connection) as hub:
                with explain_rejected_token(hub), suppress(Forbidden):
                    await ensure_managed_cluster(hub, self._store.cluster, settings)
                    cluster = await hub.get(CLUSTERS, self._name)
                    if cluster.agent_user and not is_same_agent(cluster.agent_user, self._user):
                        self.problem = (
                            f"the hub {hub.server} has given the name {self._name} to another agent; "
                            f"to join again, delete the Secret {settings.namespace}/{SECRET}"
                        )
                        logs.warning("cannot use the hub", cause=self.problem)
                    requests = await hub.list(SIGNING_REQUESTS, labels=f"{CLUSTER_LABEL}={self._name}")
                    return needs_new_credential(cluster, self._user, requests)
        except MusterError as error:
            logs.failure("cannot ask the hub to join again", error)
        return False
