"""Building clusters on FleetNodes with kubeadm, and looking after them."""

from muster.hub.kubeadm.controller import Clusters
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [Clusters(hub)]
