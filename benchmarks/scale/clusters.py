"""Simulated clusters. They heartbeat and report as agents do, through the real API server, and apply nothing.

Each acts as its own agent's user, by impersonation, so every request passes the RBAC and admission that a real one
would. They keep no watches open.
"""

import asyncio
import time
from functools import partial

import msgspec

from muster.agent.registration.heartbeat import Heartbeat
from muster.api import cluster as names
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.work import WORK_FINALIZER, WORKS
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden
from muster.kube.impersonation import Impersonator
from muster.pki.users import agent_user
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

WORKS_EACH = 10
HEARTBEAT_SECONDS = 60
LOADING_HEARTBEAT_SECONDS = 180  # Within the grace period, and leaves the API server time for the load.
_MANIFESTS = [config_map(f"part-{number}", "default", text="." * 880) for number in range(3)]  # 3 KB in all.


def approval(name: str) -> dict[str, str]:
    """The annotation that gives a simulated cluster's user its access."""
    return {names.AGENT_USER: agent_user(name, "simulated")}


def _as_agent(admin: Client, name: str) -> Client:
    groups = f"{names.IDENTITY_PREFIX}{name}", names.ALL_CLUSTERS_GROUP
    return Impersonator(admin, approval(name)[names.AGENT_USER], groups)


class SimulatedCluster:
    def __init__(self, hub: Client, name: str) -> None:
        self._admin, self._agent, self.name = hub, _as_agent(hub, name), name
        self._own = Informer(self._agent, CLUSTERS, name=name)  # It never runs: setting `period` fills it.
        self.renewed_at, self.period = 0.0, LOADING_HEARTBEAT_SECONDS

    @property
    def period(self) -> int:
        """The seconds between heartbeats. A change brings one at once."""
        return self._period

    @period.setter
    def period(self, seconds: int) -> None:
        self._period, status = seconds, {"conditions": _true(names.ACCEPTED)}
        body = CLUSTERS.body(self.name, spec={"leaseDurationSeconds": seconds}, status=status)
        self._own.store(self.name, CLUSTERS.decode(msgspec.json.encode(body)))

    async def report_in(self) -> None:
        for failures in range(1, 30):
            try:
                cluster = await self._agent.get(CLUSTERS, self.name)
                conditions = merged(cluster.status.conditions, *_true(names.JOINED, names.AVAILABLE))
                room = {"cpu": "64", "memory": "256Gi"}
                status = {"conditions": conditions, "allocatable": room, "capacity": room}
                await self._agent.update(CLUSTERS, cluster, {"status": status}, "status")
                return
            except (Conflict, Forbidden):  # The hub writes too, and its RBAC takes a moment.
                await asyncio.sleep(backoff(failures, 0.02, 2))
        raise TimeoutError(f"{self.name} cannot report its status")

    async def take_works(self) -> None:
        """An administrator creates them, and the cluster reports them applied."""
        reported = [
            {
                "resourceMeta": {
                    "ordinal": at,
                    "version": "v1",
                    "resource": "configmaps",
                    **each["metadata"],
                },
                "conditions": _true("Applied", "Available", "StatusFeedbackSynced"),
            }
            for at, each in enumerate(_MANIFESTS)
        ]
        status = {"conditions": _true("Applied", "Available"), "resourceStatus": {"manifests": reported}}
        for number in range(WORKS_EACH):
            body = work(f"work-{number}", self.name, _MANIFESTS)
            body["metadata"]["finalizers"] = [WORK_FINALIZER]
            made = await self._admin.create(WORKS, body)
            # Its right to works may take a moment longer than that to its cluster.
            await eventually(
                partial(self._agent.patch, WORKS, made.name, self.name, {"status": status}, "status")
            )

    async def heartbeat(self) -> None:
        """The agent's own code, with its timing and its retries."""

        def report(renewed: bool) -> None:
            self.renewed_at = time.monotonic() if renewed else self.renewed_at

        await Heartbeat(self._own, self.name, report).run()


def _true(*types: str) -> list[Condition]:
    return merged([], *(condition(type, True, type, "Reported by a simulated cluster") for type in types))
