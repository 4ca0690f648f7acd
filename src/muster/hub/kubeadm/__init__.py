"""Builds clusters on FleetNodes with kubeadm, and maintains them."""

from muster.hub.kubeadm.controller import KubeadmController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [KubeadmController(hub)]
