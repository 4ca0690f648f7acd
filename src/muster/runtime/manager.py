"""Runs a set of controllers with the caches and the event recorder that they share."""

from collections.abc import Sequence

from muster.kube.client import Client
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.events import Recorder
from muster.runtime.informer import Informers
from muster.runtime.tasks import first


class Manager:
    """What a controller is given for one API server. Ask for every informer before `run`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.informers = Informers(client)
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
        watches = [informer.run() for informer in self.informers.all()]
        await first(*watches, self.events.run(), *(controller.run() for controller in controllers))
