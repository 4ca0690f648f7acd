"""Runs a set of controllers with the caches and the event recorder that they share."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from muster.kube.client import Client
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.events import Recorder
from muster.runtime.informer import Informer, Informers
from muster.runtime.tasks import race

HEAD_START_SECONDS = 20


class Manager:
    """What a controller is given for one API server. Ask for every informer before `run`."""

    def __init__(self, client: Client, *, quick_lists: bool = False) -> None:
        self.client = client
        self.informers = Informers(client, quick_lists=quick_lists)
        self.events = Recorder(client)
        server = client.server
        client.transport.on_response = lambda method, code: metrics.REQUESTS.labels(
            server, method, code
        ).inc()

    def problems(self) -> list[str]:
        """Why the caches cannot be relied on at the moment, if they cannot."""
        return [
            f"{each.resource.full_name}: {each.error or 'not listed yet'}"
            for each in self.informers.all()
            if each.error or not each.synced.is_set()
        ]

    async def run(self, controllers: Sequence[Controller] = ()) -> None:
        urgent = [each for each in controllers if each.urgent]

        async def follow(informer: Informer[Any]) -> None:
            # A large fleet's works keep the server busy for longer than its clusters should have to wait.
            if not any(informer in each.caches for each in urgent):
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEAD_START_SECONDS):
                        for each in urgent:
                            await each.wait_until_synced()
                        for each in urgent:
                            await each.queue.caught_up()
            await informer.run()

        watches = map(follow, self.informers.all())
        await race(*watches, self.events.run(), *(controller.run() for controller in controllers))
