"""The controllers for ManifestWorkReplicaSets, and for plain works: their time to live, and their data."""

from muster.hub.replicasets.controller import ReplicaSetController
from muster.hub.replicasets.data_guards import DataGuards
from muster.hub.replicasets.ttl import WorkTtlController
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [ReplicaSetController(hub), WorkTtlController(hub), DataGuards(hub)]
