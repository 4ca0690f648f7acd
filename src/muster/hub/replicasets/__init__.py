"""ManifestWorkReplicaSets, and the clean-up of finished works."""

from muster.hub.replicasets.controller import ReplicaSets
from muster.hub.replicasets.ttl import FinishedWorks
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [ReplicaSets(hub), FinishedWorks(hub)]
