"""Cluster registration on the hub: approval, acceptance, access, heartbeats, removal and cluster sets."""

from muster.hub.registration.acceptance import AcceptanceController
from muster.hub.registration.addon_health import AddOnHealthController
from muster.hub.registration.addon_tokens import AddOnTokenController
from muster.hub.registration.approval import ApprovalController
from muster.hub.registration.bindings import SetBindingController
from muster.hub.registration.cluster_access import ClusterAccess
from muster.hub.registration.heartbeats import HeartbeatController
from muster.hub.registration.removal import ClusterRemoval
from muster.hub.registration.sets import ClusterSetController
from muster.hub.registration.shared_roles import SharedRolesController
from muster.hub.registration.token_driver import TokenDriverController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    access = ClusterAccess(hub, settings.labels)
    return [
        SharedRolesController(access.cluster_roles),
        ApprovalController(hub, access, settings.auto_approve_users),
        TokenDriverController(hub, access, settings.auto_approve_users),
        AddOnTokenController(hub, access),
        AcceptanceController(hub, access, ClusterRemoval(hub, access)),
        HeartbeatController(hub, access.namespaces, settings.missed_heartbeats),
        AddOnHealthController(hub),
        ClusterSetController(hub),
        SetBindingController(hub),
    ]
