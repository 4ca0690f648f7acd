"""Detects that the hub has lost the ManagedCluster or rejects the credential, and asks to join again.

A restarting API server briefly gives the same answers, so they count only once they have lasted.
"""

import math

from muster import clock
from muster.agent.registration.bootstrap import ensure_managed_cluster, explain_rejected_token
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.settings import AgentSettings
from muster.api.cluster import ManagedCluster
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized
from muster.runtime import logs
from muster.runtime.informer import Informer

POLL_SECONDS = 1
MISSING_SECONDS = 60  # Also gives an administrator time to recreate the ManagedCluster.
REJECTED_SECONDS = 30


class RejoinMonitor:
    def __init__(
        self,
        clusters: Informer[ManagedCluster],
        bootstrap: BootstrapKubeconfig,
        cluster: Client,
        settings: AgentSettings,
    ) -> None:
        self._clusters, self._bootstrap, self._cluster, self._settings = (
            clusters,
            bootstrap,
            cluster,
            settings,
        )
        self.rejected = False
        # Starting an agent is a request to join, so there is no wait until the cluster has been seen once.
        self._seen_at = -math.inf
        clusters.listen(lambda _old, _new: self._restart_wait())

    async def run(self) -> None:
        """Returns when the hub has rejected the credential for too long."""
        authenticated_at = clock.monotonic()
        while not self.rejected:
            await clock.sleep(POLL_SECONDS)
            now, clusters = clock.monotonic(), self._clusters
            if not isinstance(clusters.error, Unauthorized):
                authenticated_at = now
            self.rejected = now - authenticated_at >= REJECTED_SECONDS
            if len(clusters) and not clusters.error:
                self._restart_wait()
            elif self._seems_missing() and now - self._seen_at >= MISSING_SECONDS:
                self._restart_wait()
                await self._recreate_cluster()
        logs.warning("the hub does not accept the certificate; requesting a new one")

    def _restart_wait(self) -> None:
        self._seen_at = clock.monotonic()

    def _seems_missing(self) -> bool:
        clusters = self._clusters
        return isinstance(clusters.error, Forbidden) or (clusters.synced.is_set() and not clusters.error)

    async def _recreate_cluster(self) -> None:
        try:
            async with Client(self._bootstrap.connection) as hub:
                with explain_rejected_token(hub):
                    await ensure_managed_cluster(hub, self._cluster, self._settings)
        except MusterError as error:
            logs.failure("cannot recreate the ManagedCluster on the hub", error)
