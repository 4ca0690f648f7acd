"""Lists a resource and then watches it, recovering from any failure of the server or the network.

A rebuilt server would accept our resourceVersion, but send nothing until it reached it. So a watch that is cut, falls
silent or ends off schedule is resumed only if the server answers at once, and still has the history that we have seen.
After any other failure the resource is listed again.

A watch's duration and silence are measured in real time, as the server and the socket measure them. Backoff and
`unbroken_since` use `muster.clock`.
"""

import random
import re
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, Protocol

import msgspec

from muster import clock
from muster.api.meta import Model, Object, Resource
from muster.kube.client import Client, Page, accept
from muster.kube.errors import ApiError, Expired, KubeError, Unreachable, api_error, retry_after
from muster.kube.outline import outline
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff
from muster.runtime.continuity import Continuity, IdleLimit
from muster.runtime.list_parts import ListPart, plan_parts
from muster.runtime.tasks import map_concurrently

# An idle resource gets no bookmarks. The server is asked to end each watch sooner than the read timeout, so
# that silence always means a dead connection.
WATCH_SECONDS = (110, 140)
SILENCE_SECONDS = 150
SCHEDULE_SLACK_SECONDS = 5
MIN_WATCH_SECONDS = 1  # A watch that is cut sooner has failed, and is retried with backoff.
STEADY_SECONDS = 10  # A watch that lasts this long shows that earlier failures are over.
MAX_RETRY_SECONDS = 8
# After about a minute of failures the wait grows, so that a fleet does not reconnect all at once.
LONG_OUTAGE_FAILURES, LONG_OUTAGE_RETRY_SECONDS = 14, 30
LARGE_LIST_OBJECTS = 1000  # Objects. A quick list of fewer is an ordinary list.
CONCURRENT_PARTS = 2  # The server prepares one while another is read.


class Sink(Protocol):
    """Receives a resource's state. `text` is an object's JSON, and `head` its metadata."""

    def list_started(self) -> None: ...
    def listed(self, head: Object, text: bytes) -> None: ...
    def list_ended(self, version: int) -> None: ...
    def changed(self, head: Object, text: bytes, deleted: bool) -> None: ...
    def failed(self, error: KubeError) -> None: ...


class _WatchEvent(Model):
    type: str
    object: msgspec.Raw


_event_decoder, _head_decoder = msgspec.json.Decoder(_WatchEvent), msgspec.json.Decoder(Object)


def _decode_event(line: bytes) -> tuple[str, bytes]:
    try:
        event = _event_decoder.decode(line)
        return event.type, bytes(event.object)
    except RecursionError:
        frame, objects = outline(line, 1)
        return _event_decoder.decode(frame).type, objects[0]


def _decode_head(text: bytes) -> Object:
    try:
        return _head_decoder.decode(text)
    except RecursionError:
        return _head_decoder.decode(outline(text, 4)[0])  # Deep enough for an owner reference.


def _parse_version(version: str) -> int:
    return int(version) if version.isdigit() else 0


async def _read_pages(pages: AsyncGenerator[Page, None], on_item: Callable[[Object, bytes], None]) -> int:
    """Returns the list's resourceVersion."""
    async with aclosing(pages):
        async for page in pages:
            for text in page.texts():
                on_item(_decode_head(text), text)
            version = page.metadata.resource_version
    return _parse_version(version)


def version_of(obj: Object) -> int:
    """Within one resource of one server, a later write has a larger version."""
    return _parse_version(obj.metadata.resource_version)


def retry_seconds(failures: int) -> float:
    cap = LONG_OUTAGE_RETRY_SECONDS if failures > LONG_OUTAGE_FAILURES else MAX_RETRY_SECONDS
    return backoff(failures, 0.1, cap)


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
        on_watching: Callable[[], None] = lambda: None,
    ) -> None:
        self._client, self._resource, self._sink = client, resource, sink
        self._namespace, self._labels, self._fields = namespace, labels, fields
        self._on_watching = on_watching
        self._failures = 0
        self._opened_at: float | None = None
        self.position = 0  # The sink has received everything up to this resourceVersion.
        self.continuity, self._idle_limit = Continuity(), IdleLimit()
        # To recognise the server by: the object that was seen last, unless it is deleted, and how many there are.
        self._witness: Object | None = None
        self._count = 0
        self.watch_seconds, self.silence = WATCH_SECONDS, SILENCE_SECONDS
        # Whether a large list may come from the server's watch cache, which lags no more than the watch does.
        self.quick_lists = False
        self.written = 0  # The sink has seen a write of this version, which no list may undo.
        # If set, a quick list reads metadata first, and fetches only the objects for which this returns False.
        # For the others, it must list the sink's own copy.
        self.keep: Callable[[Object], bool] | None = None

    @property
    def unbroken_since(self) -> float | None:
        """A `clock.monotonic()` time. None while changes may be missed."""
        return self.continuity.unbroken_since

    async def run(self) -> None:
        try:
            await self._list_and_watch()
        finally:
            self.continuity.break_off()

    async def _list_and_watch(self) -> None:
        must_list, on_schedule = True, True
        while True:
            started, self._opened_at = clock.monotonic(), None
            try:
                if must_list or (not on_schedule and not await self._has_same_history()):
                    must_list = True
                    self.continuity.break_off()
                    await self._list()
                    must_list = False
                on_schedule = await self._watch()
            except (KubeError, msgspec.DecodeError) as error:
                self.continuity.break_off()
                on_schedule = False
                if self._opened_at is not None and clock.monotonic() - self._opened_at > STEADY_SECONDS:
                    self._failures = 0
                self._failures += 1
                must_list = must_list or not (isinstance(error, ApiError) and error.code == 429)
                self._report_failure(error)
                await clock.sleep(max(retry_seconds(self._failures), retry_after(error)))
            else:
                self._failures = 0
                # A server that ends every watch at once must not make us spin.
                await clock.sleep(max(0.0, started + MIN_WATCH_SECONDS - clock.monotonic()))

    def _report_failure(self, error: Exception) -> None:
        name = self._resource.full_name
        metrics.WATCH_FAILURES.labels(name).inc()
        if self._failures.bit_count() == 1 and not isinstance(error, Expired):  # The 1st, 2nd, 4th, ...
            logs.warning("watch failed; retrying", resource=name, error=str(error))
        self._sink.failed(error if isinstance(error, KubeError) else KubeError(str(error)))

    async def _has_same_history(self) -> bool:
        """Whether the server is at least as far as we are, and agrees with what we saw last. It reads one object."""
        witness, namespace, fields = self._witness, self._namespace, self._fields
        if witness:
            name = re.sub(r"[\\,=]", r"\\\g<0>", witness.name)
            namespace, fields = witness.metadata.namespace, f"metadata.name={name}"
        page = await self._client.first_page(self._resource, namespace, fields=fields)
        if _parse_version(page.metadata.resource_version) < self.position:
            return False
        found = next(map(_decode_head, page.texts()), None)
        if witness:
            uid, version = witness.metadata.uid, version_of(witness)
            return found is not None and found.metadata.uid == uid and version_of(found) >= version
        # An object from before our position cannot be news to us.
        return not found or bool(self._count or self._labels) or version_of(found) > self.position

    async def _list(self) -> None:
        metrics.LISTS.labels(self._resource.full_name).inc()
        client, resource, namespace = self._client, self._resource, self._namespace
        selectors = {"labels": self._labels, "fields": self._fields}
        if self.quick_lists and (since := await self._min_cached_version()):
            try:
                if self.keep and not self._fields:
                    return await self._load_in_parts(since, self.keep)
                return await self._load(client.cached_pages(resource, namespace, since=since, **selectors))
            except KubeError as error:
                # The server's cache may be behind, or too large to send within its limit on one request.
                if isinstance(error, ApiError) and error.code == 429:  # It is still filling.
                    raise
                logs.warning(
                    "listing from the server's cache failed", resource=resource.full_name, error=str(error)
                )
        await self._load(client.pages(resource, namespace, **selectors))

    async def _min_cached_version(self) -> int:
        """The oldest version to accept from the server's watch cache.

        0 means that a consistent list is needed, for which a server on an older etcd decodes every object again.
        """
        live = await self._client.peek(self._resource, self._namespace)
        seen = max(self.position, self.written, 1)
        is_large = live.remaining_item_count >= LARGE_LIST_OBJECTS
        return seen if is_large and seen <= _parse_version(live.resource_version) else 0

    async def _load(self, pages: AsyncGenerator[Page, None]) -> None:
        def on_item(head: Object, text: bytes) -> None:
            self._note("ADDED", head)
            self._sink.listed(head, text)

        self._start_list()
        self.position, self.written = await _read_pages(pages, on_item), 0
        self._sink.list_ended(self.position)

    def _start_list(self) -> None:
        self._witness, self._count = None, 0
        self._sink.list_started()

    def _note(self, type: str, head: Object) -> None:
        if type != "DELETED":
            self._witness = head
            self._count += type == "ADDED"
            return
        self._count -= 1
        if self._witness and self._witness.key == head.key:
            self._witness = None

    async def _load_in_parts(self, since: int, keep: Callable[[Object], bool]) -> None:
        """A part may be newer than the metadata. The watch starts at the metadata's version, so it misses nothing."""
        names: Counter[str] = Counter()
        missing: list[tuple[str, str]] = []
        cached_pages = partial(self._client.cached_pages, labels=self._labels)

        def on_metadata(head: Object, _text: bytes) -> None:
            names[head.name] += 1
            self._note("ADDED", head)
            if not keep(head):
                missing.append((head.name, head.metadata.namespace))

        async def fetch(part: ListPart) -> int:
            namespace = part.namespace or self._namespace
            pages = cached_pages(self._resource, namespace, since=version, fields=part.fields)
            return await _read_pages(pages, self._sink.listed)

        self._start_list()
        version = await _read_pages(
            cached_pages(self._resource.seen_as(Object), self._namespace, since=since), on_metadata
        )
        part_versions = await map_concurrently(fetch, plan_parts(names, missing), CONCURRENT_PARTS)
        self.position, self.written = version, max([self.written, *part_versions])
        self._sink.list_ended(version)

    async def _watch(self) -> bool:
        """Runs one watch request. Returns whether the server ended it at the requested timeout."""
        seconds = self._idle_limit.shorten(random.randint(*self.watch_seconds))
        params: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.position,
            "timeoutSeconds": seconds,
            "labelSelector": self._labels,
            "fieldSelector": self._fields,
        }
        path, headers = self._resource.path(None, self._namespace), [("Accept", accept(self._resource))]
        started = last_event_at = time.monotonic()
        try:
            async with aclosing(
                self._client.transport.lines(path, params, headers, self.silence, self._opened)
            ) as lines:
                async for line in lines:
                    self._receive(line)
                    last_event_at = time.monotonic()
        except Unreachable:
            if self._opened_at is None or time.monotonic() - started < MIN_WATCH_SECONDS:
                raise
            on_schedule = False
        else:
            on_schedule = -1 < time.monotonic() - started - seconds < SCHEDULE_SLACK_SECONDS
        silence = time.monotonic() - last_event_at
        if silence >= self.silence * 0.99:  # Timers can fire a tick early.
            self.continuity.break_off(silence)
            return False
        if not on_schedule:
            self.continuity.interrupt()
            self._idle_limit.record_cut(silence)
        return on_schedule

    def _receive(self, line: bytes) -> None:
        type, text = _decode_event(line)
        if type == "ERROR":
            raise api_error(200, text)
        head = _decode_head(text)
        self.position, self._failures = version_of(head), 0
        if type != "BOOKMARK":
            self._note(type, head)
            self._sink.changed(head, text, type == "DELETED")

    def _opened(self) -> None:
        self._opened_at = clock.monotonic()
        self.continuity.resume()
        self._on_watching()
