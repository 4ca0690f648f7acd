"""Runs a set of controllers with the caches and the event recorder that they share."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from muster import clock
from muster.kube.client import Client
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.cpu import CpuShares
from muster.runtime.events import Recorder
from muster.runtime.informer import Informer, Informers
from muster.runtime.tasks import race

HEAD_START_SECONDS = 20


class Manager:
    """The client, informers and event recorder for one API server. Request every informer before `run`."""

    def __init__(self, client: Client, *, quick_lists: bool = False) -> None:
        self.client = client
        self.informers = Informers(client, quick_lists=quick_lists)
        self.events = Recorder(client)
        self.cpu = CpuShares()
        server = client.server
        client.transport.on_response = lambda method, code: metrics.API_REQUESTS.labels(
            server, method, code
        ).inc()

    def problems(self) -> list[str]:
        """For the readiness probe: one line for each cache that is not synced or whose watch is failing."""
        return [
            f"{informer.resource.full_name}: {informer.error or 'not listed yet'}"
            for informer in self.informers.all()
            if informer.error or not informer.synced.is_set()
        ]

    async def run(self, controllers: Sequence[Controller] = ()) -> None:
        urgent = [controller for controller in controllers if controller.urgent]

        async def run_informer(informer: Informer[Any]) -> None:
            # Listing a large fleet's works keeps the server busy for longer than its clusters should wait.
            if not any(informer in controller.caches for controller in urgent):
                await _wait_for_head_start(urgent)
            await informer.run()

        watches = map(run_informer, self.informers.all())
        await race(*watches, self.events.run(), *(controller.run() for controller in controllers))


async def _wait_for_head_start(urgent: Sequence[Controller]) -> None:
    with suppress(TimeoutError):
        async with clock.timeout(HEAD_START_SECONDS):
            for controller in urgent:
                await controller.wait_until_synced()
            for controller in urgent:
                await controller.queue.caught_up()
