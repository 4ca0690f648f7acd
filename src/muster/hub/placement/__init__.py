"""Choosing clusters for Placements.

fleet -> rules -> filters -> scores -> spread -> groups    what `scheduler` decides, without any I/O
tracking -> confirm -> pages -> writer                     when and how `controller` publishes it
"""

from muster.hub.placement.controller import PlacementController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [PlacementController(hub)]
