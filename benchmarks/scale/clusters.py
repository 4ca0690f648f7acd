"""Simulated clusters that only report in, through the real API server. `agents` has those that stay connected.

Each acts as its own agent's user, by impersonation, so every request passes the RBAC and admission that a real one
would.
"""

import asyncio

from muster.api import cluster as names
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import condition, merged
from muster.api.meta import Json
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden
from muster.kube.impersonation import Impersonator
from muster.pki import keys, sealing
from muster.pki.users import agent_user
from muster.runtime.backoff import backoff


def approval(name: str) -> dict[str, str]:
    """The annotation that gives a simulated cluster's user its access."""
    return {names.AGENT_USER: agent_user(name, "simulated")}


def first_status(cluster: ManagedCluster, *, has_key: bool) -> Json:
    """With a sealing key, the hub takes the agent for Muster's."""
    reported = (
        condition(x, True, x, "Reported by a simulated cluster") for x in (names.JOINED, names.AVAILABLE)
    )
    room = {"cpu": "64", "memory": "256Gi"}
    status: Json = {
        "conditions": merged(cluster.status.conditions, *reported),
        "allocatable": room,
        "capacity": room,
    }
    if has_key:
        status["clusterClaims"] = [
            {"name": names.SEALING_KEY_CLAIM, "value": sealing.public_text(keys.new_key())}
        ]
    return {"status": status}


class SimulatedCluster:
    def __init__(self, hub: Client, name: str, *, impersonating: bool = True) -> None:
        groups = f"{names.IDENTITY_PREFIX}{name}", names.ALL_CLUSTERS_GROUP
        self._agent = Impersonator(hub, approval(name)[names.AGENT_USER], groups) if impersonating else hub
        self.name = name

    async def report_in(self, *, has_key: bool = False) -> None:
        for failures in range(1, 30):
            try:
                cluster = await self._agent.get(CLUSTERS, self.name)
                await self._agent.update(CLUSTERS, cluster, first_status(cluster, has_key=has_key), "status")
                return
            except (Conflict, Forbidden):  # The hub writes too, and its RBAC takes a moment.
                await asyncio.sleep(backoff(failures, 0.02, 2))
        raise TimeoutError(f"{self.name} cannot report its status")
