"""ClusterProfiles: the fleet's clusters, described for tools that work with any fleet manager."""

from muster.hub.profiles.controller import ProfileController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, _settings: HubSettings) -> list[Controller]:
    return [ProfileController(hub)]
