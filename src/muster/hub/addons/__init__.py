"""Add-ons: which clusters get one, with what configuration and credentials, and how it is doing there."""

from muster.hub.addons.approval import AddOnApproval
from muster.hub.addons.configs import Store
from muster.hub.addons.installations import Installations
from muster.hub.addons.management import Management
from muster.hub.addons.plan import Plans
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    store, plans = Store(hub), Plans()
    return [
        Management(hub, store, plans, settings.addon_grace_seconds),
        Installations(hub, store, plans),
        AddOnApproval(hub, store),
    ]
