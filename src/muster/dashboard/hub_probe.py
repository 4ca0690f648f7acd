"""Asks, while a page is open, whether the API server answers and a hub process runs. No watch shows that."""

import asyncio

from muster import clock
from muster.api.builtin import LEASES, Lease
from muster.api.cluster import HUB_NAMESPACE
from muster.api.times import unix_time
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError

INTERVAL_SECONDS = ANSWER_SECONDS = 3
SKEW_SECONDS = 120
_LEASE = "muster-hub-registration"


class HubProbe:
    def __init__(self, client: Client) -> None:
        self._client, self.outage, self.is_stopped = client, "", False
        self.watchers: set[asyncio.Event] = set()
        self._renewal: tuple[str | None, float] = None, 0  # The last one seen, and when.

    async def run(self) -> None:
        while True:
            if self.watchers:
                state = await self._probe()
                if state != (self.outage, self.is_stopped):
                    self.outage, self.is_stopped = state
                    for watcher in self.watchers:
                        watcher.set()
            await clock.sleep(INTERVAL_SECONDS if self.watchers else 0.5)

    async def _probe(self) -> tuple[str, bool]:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                lease = await self._client.find(LEASES, _LEASE, HUB_NAMESPACE)
        except Forbidden:
            return "", False
        except TimeoutError:
            return f"{self._client.server} does not answer", False
        except KubeError as error:
            return str(error), False
        return "", lease is not None and self._is_abandoned(lease)  # Without leader election there is none.

    def _is_abandoned(self, lease: Lease) -> bool:
        spec = lease.spec
        if not (spec.holder_identity and spec.renew_time):
            return True
        if self._renewal[0] != spec.renew_time:
            self._renewal = spec.renew_time, clock.monotonic()
        unrenewed = max(
            clock.monotonic() - self._renewal[1], clock.now() - unix_time(spec.renew_time) - SKEW_SECONDS
        )
        return unrenewed > spec.lease_duration_seconds
