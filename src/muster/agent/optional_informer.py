"""Watches objects of Muster's, on a hub that may not serve their kind or not let the agent see them."""

import asyncio

from muster import clock
from muster.api.meta import Resource, T
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError, NotFound
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from muster.runtime.tasks import race

MAX_PROBE_SECONDS = 300


class OptionalInformer(Informer[T]):
    """An ordinary informer would log each refusal and retry within seconds, for as long as the hub is OCM's."""

    def __init__(self, hub: Client, resource: Resource[T], namespace: str, name: str = "") -> None:
        super().__init__(hub, resource, namespace, name=name)
        self._refused = asyncio.Event()

    async def run(self) -> None:
        refusals = 0
        while True:
            if await self._is_offered():
                started = clock.monotonic()
                self._refused.clear()
                await race(super().run(), self._until_refused())
                if clock.monotonic() - started > MAX_PROBE_SECONDS:
                    refusals = 0
            refusals += 1
            await clock.sleep(backoff(refusals, 0.5, MAX_PROBE_SECONDS))

    def failed(self, error: KubeError) -> None:
        super().failed(error)
        if isinstance(error, Forbidden | NotFound):
            self._refused.set()

    async def _is_offered(self) -> bool:
        try:
            await self.client.peek(
                self.resource, self._namespace, fields=self._name and f"metadata.name={self._name}"
            )
        except KubeError:
            return False
        return True

    async def _until_refused(self) -> None:
        await self._refused.wait()
