"""Renews the cluster's lease on the hub, with one request each time."""

import asyncio
import random
from collections.abc import Callable

from muster.api.builtin import LEASES
from muster.api.cluster import ACCEPTED, LEASE_NAME, ManagedCluster
from muster.api.conditions import is_true
from muster.api.meta import Document
from muster.api.times import timestamp
from muster.kube.errors import Conflict, Invalid, KubeError, NotFound
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause

_WHOLE = LEASES.seen_as(Document)  # An agent may replace its lease but not patch it.


def _terms(cluster: ManagedCluster | None) -> tuple[str, int] | None:
    accepted = cluster is not None and is_true(cluster.status.conditions, ACCEPTED)
    return (cluster.metadata.uid, cluster.lease_seconds) if cluster and accepted else None


class Heartbeat:
    def __init__(self, own: Informer[ManagedCluster], name: str, report: Callable[[bool], None]) -> None:
        self._own, self._name, self._report = own, name, report
        self._lease: Document | None = None
        self.error: KubeError | None = None  # Why the last one failed, if it did.
        self._restart = asyncio.Event()
        own.listen(lambda old, new: self._restart.set() if _terms(old) != _terms(new) else None)

    async def run(self) -> None:
        failures = 0
        while True:
            delay = None
            self._restart.clear()
            if terms := _terms(self._own.get(self._name)):
                failures = 0 if await self._renew(quietly=failures < 3) else failures + 1
                self._report(not failures)
                # The jitter spreads the heartbeats of clusters that started together.
                delay = (
                    backoff(failures, 0.1, min(terms[1], 15))
                    if failures
                    else terms[1] * random.uniform(1, 1.25)
                )
            await pause(self._restart, delay)

    async def _renew(self, quietly: bool) -> bool:
        try:
            if not await self._renew_known():
                await self._write(await self._own.client.get(_WHOLE, LEASE_NAME, self._name))
            self.error = None
        except KubeError as error:
            self.error = error
            if not quietly:  # The first tries often come before the hub has made the lease.
                logs.failure("heartbeat failed; retrying", error)
        return self.error is None

    async def _renew_known(self) -> bool:
        """The lease is remembered through an outage, or a whole fleet would have to read it as the hub comes back."""
        if self._lease is not None:
            try:
                await self._write(self._lease)
            except (Conflict, Invalid, NotFound):  # It has changed, or is another lease.
                self._lease = None
        return self._lease is not None

    async def _write(self, lease: Document) -> None:
        body = lease.json()
        body.setdefault("spec", {})["renewTime"] = timestamp(micro=True)
        self._lease = await self._own.client.replace(_WHOLE, body)
