"""Renews the cluster's lease on the hub, with one request each time."""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple

from muster.api.builtin import LEASES
from muster.api.cluster import ACCEPTED, LEASE_NAME, ManagedCluster
from muster.api.conditions import is_true
from muster.api.meta import Document
from muster.api.query import answers_annotation
from muster.api.times import timestamp
from muster.kube.errors import Conflict, Invalid, KubeError, NotFound
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause

_LEASE_DOCUMENTS = LEASES.seen_as(Document)  # An agent may replace its lease but not patch it.


class _Schedule(NamedTuple):
    cluster_uid: str
    interval: int


def _schedule_of(cluster: ManagedCluster | None) -> _Schedule | None:
    """None while the cluster is absent or not accepted, when no heartbeat is due."""
    if cluster is None or not is_true(cluster.status.conditions, ACCEPTED):
        return None
    return _Schedule(cluster.metadata.uid, cluster.lease_seconds)


class Heartbeat:
    def __init__(
        self, clusters: Informer[ManagedCluster], name: str, on_result: Callable[[bool], None]
    ) -> None:
        self._clusters, self._name, self._on_result = clusters, name, on_result
        self._lease: Document | None = None
        self.error: KubeError | None = None  # Why the last heartbeat failed, if it did.
        self._reschedule = asyncio.Event()
        clusters.listen(self._cluster_changed)

    async def run(self) -> None:
        failures = 0
        while True:
            delay = None
            self._reschedule.clear()
            if schedule := _schedule_of(self._clusters.get(self._name)):
                failures = 0 if await self.renew(quietly=failures < 3) else failures + 1
                self._on_result(not failures)
                if failures:
                    delay = backoff(failures, 0.1, min(schedule.interval, 15))
                else:  # The jitter spreads the heartbeats of clusters that started together.
                    delay = schedule.interval * random.uniform(1, 1.25)
            await pause(self._reschedule, delay)

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if _schedule_of(old) != _schedule_of(new):
            self._reschedule.set()

    async def renew(self, *, quietly: bool = False) -> bool:
        try:
            if not await self._renew_cached():
                await self._write(await self._clusters.client.get(_LEASE_DOCUMENTS, LEASE_NAME, self._name))
            self.error = None
        except KubeError as error:
            self.error = error
            if not quietly:  # The first attempts often come before the hub has created the lease.
                logs.failure("heartbeat failed; retrying", error)
        return self.error is None

    async def _renew_cached(self) -> bool:
        """The lease stays cached through an outage, or the whole fleet would read it as the hub recovers."""
        if self._lease is not None:
            try:
                await self._write(self._lease)
            except (Conflict, Invalid, NotFound):  # It was modified, recreated or deleted.
                self._lease = None
        return self._lease is not None

    async def _write(self, lease: Document) -> None:
        body, now = lease.json(), timestamp(micro=True)
        body.setdefault("spec", {})["renewTime"] = now
        body["metadata"]["annotations"] = lease.metadata.annotations | answers_annotation(now)
        self._lease = await self._clusters.client.replace(_LEASE_DOCUMENTS, body)
