"""The controller that chooses clusters for Placements, with the scheduler in `muster.scheduling`.

tracker -> scheduler -> score_grace -> confirm -> writer      the steps of `controller`
"""

from muster.hub.placement.controller import PlacementController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [PlacementController(hub)]
