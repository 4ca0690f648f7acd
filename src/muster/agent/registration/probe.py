"""Polls the health and version of the cluster's API server."""

import asyncio
from collections.abc import Callable

from muster import clock
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError, NotFound

INTERVAL_SECONDS = 15
RETRY_SECONDS = 5
TIMEOUT_SECONDS = 10
FAILURE_THRESHOLD_SECONDS = 20


class ApiServerProbe:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.version = ""  # Empty until the first success.
        self.problem = ""  # Set only once failures have lasted, since a server restart is not an outage.
        self.on_change: Callable[[], None] = lambda: None

    async def run(self) -> None:
        failing_since = None
        while True:
            before, began = (self.version, self.problem), clock.monotonic()
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    self.version = await self._check()
                self.problem, failing_since = "", None
            except (KubeError, TimeoutError) as error:
                failing_since = failing_since or began
                if clock.monotonic() - failing_since >= FAILURE_THRESHOLD_SECONDS:
                    self.problem = str(error) or "the API server does not answer in time"
            if (self.version, self.problem) != before:
                self.on_change()
            await clock.sleep(RETRY_SECONDS if failing_since else INTERVAL_SECONDS)

    async def _check(self) -> str:
        try:
            await self._client.request("GET", "/livez")
        except (Forbidden, NotFound):
            await self._client.request("GET", "/healthz")
        return str((await self._client.get_json("/version")).get("gitVersion", "unknown"))
