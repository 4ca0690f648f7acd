"""Lists a resource and then follows it, whatever happens to the server or the network.

A watch that ends or falls silent is resumed where it stopped. After a broken connection the resource is listed
again: the server may have been rebuilt, and would then accept our position but send nothing until it got there.
"""

import asyncio
import random
import time
from contextlib import aclosing
from typing import Any, Protocol

import msgspec

from muster.api.meta import Model, Object, Resource
from muster.kube.client import Client, accept
from muster.kube.errors import ApiError, Expired, KubeError, api_error
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff

WATCH_SECONDS = (300, 600)
SILENCE_SECONDS = 150  # A live server sends a bookmark about once a minute.
MAX_RETRY_SECONDS = 8


class Sink(Protocol):
    """Receives a resource's state. `text` is an object's JSON, and `head` its metadata."""

    def list_started(self) -> None: ...
    def listed(self, head: Object, text: bytes) -> None: ...
    def list_ended(self, version: int) -> None: ...
    def changed(self, head: Object, text: bytes, deleted: bool) -> None: ...
    def failed(self, error: KubeError) -> None: ...


class _Event(Model):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_head = msgspec.json.Decoder(Object).decode


def version_of(obj: Object) -> int:
    """Within one resource of one server, a later write has a larger version."""
    text = obj.metadata.resource_version
    return int(text) if text.isdigit() else 0


class Reflector:
    def __init__(
        self,
        client: Client,
        resource: Resource[Any],
        sink: Sink,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> None:
        self._client, self._resource, self._sink = client, resource, sink
        self._namespace, self._labels, self._fields = namespace, labels, fields
        self._failures = 0
        self.position = 0  # The sink has been told everything up to this version.
        self.unbroken_since: float | None = None  # Monotonic; None while changes may be going unseen.
        self.silence = SILENCE_SECONDS

    async def run(self) -> None:
        must_list = True
        while True:
            began = time.monotonic()
            try:
                if must_list:
                    await self._list()
                    must_list = False
                await self._watch()
            except (KubeError, msgspec.DecodeError) as error:
                self.unbroken_since = None
                self._failures += 1
                must_list = must_list or not (isinstance(error, ApiError) and error.code == 429)
                self._report(error)
                await asyncio.sleep(backoff(self._failures, 0.1, MAX_RETRY_SECONDS))
            else:
                # A server that ends every watch at once must not make us spin.
                await asyncio.sleep(max(0.0, began + 1 - time.monotonic()))

    def _report(self, error: Exception) -> None:
        name = self._resource.full_name
        metrics.WATCH_FAILURES.labels(name).inc()
        if self._failures.bit_count() == 1 and not isinstance(error, Expired):  # The 1st, 2nd, 4th, ...
            logs.warning("watch failed; retrying", resource=name, error=str(error))
        self._sink.failed(error if isinstance(error, KubeError) else KubeError(str(error)))

    async def _list(self) -> None:
        metrics.LISTS.labels(self._resource.full_name).inc()
        self._sink.list_started()
        pages = self._client.pages(self._resource, self._namespace, labels=self._labels, fields=self._fields)
        async for page in pages:
            for text in page.texts():
                self._sink.listed(_decode_head(text), text)
            version = page.metadata.resource_version
        self.position = int(version) if version.isdigit() else 0
        self._sink.list_ended(self.position)

    async def _watch(self) -> None:
        params: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.position,
            "timeoutSeconds": random.randint(*WATCH_SECONDS),
            "labelSelector": self._labels,
            "fieldSelector": self._fields,
        }
        path, headers = self._resource.path(None, self._namespace), [("Accept", accept(self._resource))]
        heard = time.monotonic()
        async with aclosing(
            self._client.transport.lines(path, params, headers, self.silence, self._opened)
        ) as lines:
            async for line in lines:
                event = _decode_event(line)
                text = bytes(event.object)
                if event.type == "ERROR":
                    raise api_error(200, text)
                head = _decode_head(text)
                self.position, self._failures, heard = version_of(head), 0, time.monotonic()
                if event.type != "BOOKMARK":
                    self._sink.changed(head, text, event.type == "DELETED")
        if time.monotonic() - heard >= self.silence:
            self.unbroken_since = None

    def _opened(self) -> None:
        if self.unbroken_since is None:
            self.unbroken_since = time.monotonic()
