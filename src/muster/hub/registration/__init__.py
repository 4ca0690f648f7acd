"""Membership of the fleet: who is let in, what they may reach, whether they are alive, and how they leave."""

from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return []
