"""FleetNodes: their enrolment, their liveness, and the operations that run on them."""

from muster.hub.nodes.bus import NodeBus
from muster.hub.nodes.dispatch import TaskDispatcher
from muster.hub.nodes.enrolment import EnrolmentHandler
from muster.hub.nodes.lifecycle import NodeLifecycleController
from muster.hub.nodes.operations import OperationController
from muster.hub.nodes.router import RequestRouter
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    bus, dispatcher = NodeBus(hub, settings.nats), TaskDispatcher(hub)
    lifecycle = NodeLifecycleController(hub, bus, settings.node_lease_seconds)
    router = RequestRouter(bus, lifecycle, EnrolmentHandler(hub.client, bus, lifecycle), dispatcher)
    return [bus, lifecycle, router, OperationController(hub, bus, dispatcher)]
