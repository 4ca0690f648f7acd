"""Machines: their enrolment, their liveness, and the operations that run on them."""

from muster.hub.nodes.bus import Bus
from muster.hub.nodes.dispatch import Dispatch
from muster.hub.nodes.enrolment import Enrolments
from muster.hub.nodes.gateway import Gateway
from muster.hub.nodes.members import Members
from muster.hub.nodes.operations import Operations
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    bus, dispatch = Bus(hub, settings.nats), Dispatch(hub)
    members = Members(hub, bus, settings.node_lease_seconds)
    gateway = Gateway(bus, members, Enrolments(hub.client, bus, members), dispatch)
    return [bus, members, gateway, Operations(hub, bus, dispatch)]
