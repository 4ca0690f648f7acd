"""Notices that the hub has forgotten this cluster or its credential, and asks to join again.

Both are also what a restarting API server says for a moment, so they count only once they have lasted.
"""

import math

from muster import clock
from muster.agent.registration.bootstrap import BootstrapFile, ask_to_join, explained
from muster.agent.settings import AgentSettings
from muster.api.cluster import ManagedCluster
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized
from muster.runtime import logs
from muster.runtime.informer import Informer

CHECK_SECONDS = 1
FORGOTTEN_SECONDS = 60  # Also leaves an administrator the time to recreate the object themselves.
REJECTED_SECONDS = 30


class Membership:
    def __init__(
        self,
        own: Informer[ManagedCluster],
        bootstrap: BootstrapFile,
        cluster: Client,
        settings: AgentSettings,
    ) -> None:
        self._own, self._bootstrap, self._cluster, self._settings = own, bootstrap, cluster, settings
        self.rejected = False
        # Starting an agent is a request to join, so until the cluster has been seen there is no wait.
        self._known_at = -math.inf
        own.listen(lambda _old, _new: self._mark_known())

    async def run(self) -> None:
        """Ends when the hub no longer takes the credential."""
        trusted_at = clock.monotonic()
        while not self.rejected:
            await clock.sleep(CHECK_SECONDS)
            now, own = clock.monotonic(), self._own
            if not isinstance(own.error, Unauthorized):
                trusted_at = now
            self.rejected = now - trusted_at >= REJECTED_SECONDS
            if len(own) and not own.error:
                self._mark_known()
            elif self._seems_forgotten() and now - self._known_at >= FORGOTTEN_SECONDS:
                self._mark_known()
                await self._ask_again()
        logs.warning("the hub does not accept the certificate; asking for a new one")

    def _mark_known(self) -> None:
        self._known_at = clock.monotonic()

    def _seems_forgotten(self) -> bool:
        own = self._own
        return isinstance(own.error, Forbidden) or (own.synced.is_set() and not own.error)

    async def _ask_again(self) -> None:
        try:
            async with Client(self._bootstrap.connection) as hub:
                with explained(hub):
                    await ask_to_join(hub, self._cluster, self._settings)
        except MusterError as error:
            logs.failure("cannot ask the hub to take this cluster again", error)
