"""Teams: each gets a namespace on the hub, a grant on each of its clusters, and a view of what is its own."""

from muster.hub.settings import HubSettings
from muster.hub.teams.access import TeamController
from muster.hub.teams.grants import GrantController
from muster.hub.teams.relay import RelayController
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [TeamController(hub), GrantController(hub), RelayController(hub)]
