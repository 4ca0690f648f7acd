"""Membership of the fleet: who is let in, what they may reach, whether they are alive, and how they leave."""

from muster.hub.registration.acceptance import Acceptance
from muster.hub.registration.addon_health import AddOnHealth
from muster.hub.registration.approval import Approval
from muster.hub.registration.grants import Grants, SharedRoles
from muster.hub.registration.heartbeats import Heartbeats
from muster.hub.registration.removal import Removal
from muster.hub.registration.sets import Bindings, Sets
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    grants = Grants(hub, settings.labels)
    return [
        SharedRoles(grants),
        Approval(hub, settings.auto_approve_users),
        Acceptance(hub, grants, Removal(hub, grants)),
        Heartbeats(hub, grants, settings.missed_heartbeats),
        AddOnHealth(hub),
        Sets(hub),
        Bindings(hub),
    ]
