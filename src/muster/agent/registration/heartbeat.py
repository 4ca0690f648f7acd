"""Renews the cluster's lease on the hub, with one request each time."""

import asyncio
import random
from collections.abc import Callable

from muster.api.builtin import LEASES
from muster.api.cluster import ACCEPTED, LEASE_NAME, ManagedCluster
from muster.api.conditions import is_true
from muster.api.meta import Document
from muster.api.times import timestamp
from muster.kube.errors import KubeError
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
        client = self._own.client
        try:
            body = (self._lease or await client.get(_WHOLE, LEASE_NAME, self._name)).json()
            body.setdefault("spec", {})["renewTime"] = timestamp(micro=True)
            self._lease, self.error = await client.replace(_WHOLE, body), None
        except KubeError as error:
            self._lease, self.error = None, error
            if not quietly:  # The first tries often come before the hub has made the lease.
                logs.failure("heartbeat failed; retrying", error)
        return self._lease is not None
