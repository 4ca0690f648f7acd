"""The add-on controllers: installation, configuration rollout, hub permissions, delivery and health."""

from muster.hub.addons.approval import AddOnApprovalController
from muster.hub.addons.config_cache import ConfigCache
from muster.hub.addons.installations import InstallationController
from muster.hub.addons.management import ManagementController
from muster.hub.addons.rollout import AssignmentCache
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    store, assignments = ConfigCache(hub), AssignmentCache()
    return [
        ManagementController(hub, store, assignments, settings.addon_grace_seconds),
        InstallationController(hub, store, assignments),
        AddOnApprovalController(hub, store),
    ]
