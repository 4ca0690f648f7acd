"""Kubernetes Events. They are for people, so they are sent in the background and never block a reconcile."""

import asyncio
import time
from typing import Any

from muster.api.builtin import EVENTS
from muster.api.meta import Json, Object, Resource
from muster.api.times import timestamp
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.runtime import logs

MAX_BACKLOG = 10_000


class Recorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(MAX_BACKLOG)

    def record(
        self,
        source: str,
        resource: Resource[Any],
        obj: Object,
        reason: str,
        note: str,
        *,
        warning: bool = False,
        action: str = "",
    ) -> None:
        """Queues an Event. One about a cluster-scoped object goes in the namespace named after that object."""
        meta = obj.metadata
        namespace = meta.namespace or meta.name
        regarding = {"apiVersion": resource.api_version, "kind": resource.kind, "name": meta.name}
        event = EVENTS.body(
            f"{meta.name[:200].rstrip('.-')}.{time.time_ns():x}",
            namespace,
            eventTime=timestamp(micro=True),
            reportingController=source,
            reportingInstance=source,
            regarding=regarding | {"namespace": namespace, "uid": meta.uid},
            type="Warning" if warning else "Normal",
            reason=reason,
            action=action or reason,
            note=note.encode()[:1024].decode(errors="ignore"),
        )
        if not self._backlog.full():
            self._backlog.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                await self._client.create(EVENTS, event)
            except KubeError as error:
                logs.debug("event was dropped", reason=event["reason"], error=str(error))
