"""Simulated clusters. They heartbeat and report as agents do, through the real API server, and apply nothing.

Each acts as its own agent's user, by impersonation, so every request passes the RBAC and admission that a real one
would. They keep no watches open.
"""

import asyncio
import random
import time
from functools import partial
from typing import Any

from muster.api import cluster as names
from muster.api.builtin import LEASES
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, merged
from muster.api.meta import Condition, Document, Json, Resource, T
from muster.api.times import timestamp
from muster.api.work import WORK_FINALIZER, WORKS
from muster.kube.client import MERGE_PATCH, Client
from muster.kube.errors import Conflict, Forbidden, KubeError
from muster.pki.requests import agent_user
from muster.runtime.backoff import backoff
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

WORKS_EACH = 10
HEARTBEAT_SECONDS = 60
LOADING_HEARTBEAT_SECONDS = 180  # Within the grace period, and leaves the API server time for the load.
_LEASES = LEASES.seen_as(Document)
_MANIFESTS = [config_map(f"part-{number}", "default", text="." * 880) for number in range(3)]  # 3 KB in all.


class SimulatedCluster:
    def __init__(self, hub: Client, name: str) -> None:
        self._hub, self.name = hub, name
        groups = f"{names.IDENTITY_PREFIX}{name}", names.ALL_CLUSTERS_GROUP
        self._identity = [("Impersonate-User", agent_user(name, "simulated"))]
        self._identity += [("Impersonate-Group", each) for each in groups]
        self.renewed_at, self.period = 0.0, LOADING_HEARTBEAT_SECONDS

    async def report_in(self) -> None:
        for failures in range(1, 30):
            try:
                cluster = await self._send("GET", CLUSTERS, self.name)
                conditions = merged(cluster.status.conditions, *_true(names.JOINED, names.AVAILABLE))
                room = {"cpu": "64", "memory": "256Gi"}
                status = {"conditions": conditions, "allocatable": room, "capacity": room}
                guard = {"resourceVersion": cluster.metadata.resource_version}
                await self._send(
                    "PATCH", CLUSTERS, self.name, {"metadata": guard, "status": status}, "status"
                )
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
            made = await self._hub.create(WORKS, body)
            # Its right to works may take a moment longer than that to its cluster.
            await eventually(partial(self._send, "PATCH", WORKS, made.name, {"status": status}, "status"))

    async def heartbeat(self) -> None:
        """With the agent's timing: one PUT each time, and retries at most 15 s apart."""
        lease, failures = None, 0
        while True:
            try:
                body = (lease or await self._send("GET", _LEASES, names.LEASE_NAME)).json()
                body["spec"]["renewTime"] = timestamp(micro=True)
                lease, failures = await self._send("PUT", _LEASES, names.LEASE_NAME, body), 0
                self.renewed_at = time.monotonic()
            except KubeError:
                lease, failures = None, failures + 1
            steady = self.period * random.uniform(1, 1.25)
            await asyncio.sleep(backoff(failures, 0.1, 15) if failures else steady)

    async def _send(
        self, method: str, resource: Resource[T], name: str, body: Json | None = None, part: str = ""
    ) -> T:
        options: dict[str, Any] = {"content_type": MERGE_PATCH} if method == "PATCH" else {}
        path = resource.path(name, self.name, part)
        return resource.decode(await self._hub.request(method, path, body, headers=self._identity, **options))


def _true(*types: str) -> list[Condition]:
    return merged([], *(condition(type, True, type, "Reported by a simulated cluster") for type in types))
