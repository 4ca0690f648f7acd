"""Makes one request for a team with the hub's own credential, and leaves out of the response what is not the team's."""

import asyncio
import zlib
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from muster.api.meta import Document, Json, Model, Object, Resource
from muster.api.placement import DECISIONS
from muster.api.query import QUERIES
from muster.api.team import TeamRequestSpec
from muster.formats.packing import inflate
from muster.hub.teams.view import Denied, TeamView
from muster.install.team_rbac import RELAYED
from muster.kube.client import JSON, Client, ListMeta
from muster.kube.errors import ApiError, NotFound, api_error
from muster.kube.paths import parse_path

PAGE_BYTES = 700_000  # Compressed. With its request and in base64, that fits one object.
MAX_BODY_BYTES = 3 << 20
READ_PAGE = 100
WATCH_SECONDS = 20
LINGER_SECONDS = 0.03  # Events that follow one another this closely share a response.
MAX_OPEN_QUERIES = 8  # For one team on one cluster.

_head = msgspec.json.Decoder(Object).decode


class _Page(Model):
    metadata: ListMeta
    items: list[msgspec.Raw] | None = None
    rows: list[msgspec.Raw] | None = None  # Of a table.
    column_definitions: list[Json] | None = None


class _Wrapped(Model):
    """A watch's event, or a table's row."""

    object: msgspec.Raw
    type: str = ""


class _Meter:
    """Tells when a response is full."""

    def __init__(self) -> None:
        self._compressor, self._size = zlib.compressobj(1), 0

    def takes(self, text: bytes) -> bool:
        is_first = not self._size
        self._size += len(self._compressor.compress(text) + self._compressor.flush(zlib.Z_SYNC_FLUSH))
        return is_first or self._size <= PAGE_BYTES


class Forwarder:
    """`confines` tells whether a cluster's agent limits what it is asked to a team's rights."""

    def __init__(
        self, hub: Client, view: TeamView, confines: Callable[[str], bool], request: TeamRequestSpec
    ) -> None:
        self._hub, self._view, self._confines, self._request = hub, view, confines, request
        path = parse_path(request.path)
        if path is None or (resource := next(filter(path.is_for, RELAYED), None)) is None:
            raise Denied(f"the team {view.team} has no access to {request.path}")
        self._resource: Resource[Any] = resource
        self._name, self._namespace = path.name, path.namespace
        self._selectors: dict[str, str | int] = {
            "labelSelector": view.selector(resource, request.query.get("labelSelector", "")),
            "fieldSelector": request.query.get("fieldSelector", ""),
        }
        # Only JSON can be filtered.
        shapes = "Table", "PartialObjectMetadataList", "PartialObjectMetadata"
        shape = next((shape for shape in shapes if f";as={shape};" in request.accept), "")
        self._accept = f"{JSON};as={shape};g=meta.k8s.io;v=v1" if shape else JSON

    async def forward(self) -> bytes:
        request, resource, view = self._request, self._resource, self._view
        body = inflate(request.body, "the request's body", MAX_BODY_BYTES) if request.body else b""
        if request.method == "GET" and not self._name:
            return await (self._watch() if request.query.get("watch") else self._list())
        if request.method == "PUT":
            raise Denied(f"a team may not change {resource.plural}")
        if request.method == "POST":
            created = view.created(resource, self._namespace, body)
            await self._check_agent()
            return await self._hub.request("POST", resource.path(None, self._namespace), created)
        found = await self._hub.find(resource.seen_as(Document), self._name, self._namespace)
        if found is None or not view.shows(resource, found.metadata):  # Both look the same.
            message = f'{resource.full_name} "{self._name}" not found'
            raise NotFound(404, {"message": message, "reason": "NotFound", "details": {"name": self._name}})
        if request.method == "PATCH":
            patch = view.patch(resource, body)
            await self._check_agent()
            metadata = {"metadata": {"uid": found.metadata.uid}}
            return (
                await self._hub.patch(
                    resource.seen_as(Document), found.name, self._namespace, patch | metadata
                )
            ).text
        if request.method == "DELETE":
            view.check_deletion(resource, found)
            await self._hub.delete(resource, found)
            return b'{"metadata":{}}'
        return found.text

    async def _check_agent(self) -> None:
        cluster, team = self._namespace, self._view.team
        if not self._view.has_cluster(cluster):
            raise Denied(f"the team {team} does not have the cluster {cluster}")
        if not self._confines(cluster):
            raise Denied(f"the agent of {cluster} cannot limit this to the team's rights")
        if self._resource is QUERIES:
            selector = self._view.selector(QUERIES, "")
            if (
                len(await self._hub.list(QUERIES.seen_as(Object), cluster, labels=selector))
                >= MAX_OPEN_QUERIES
            ):
                raise ApiError(
                    429, {"message": f"the team {team} has {MAX_OPEN_QUERIES} queries open on {cluster}"}
                )

    async def _list(self) -> bytes:
        """It has pages of its own, since the server's tokens and counts tell of the objects that are left out."""
        query, meter, shown = self._request.query, _Meter(), list[msgspec.Raw]()
        version, _, start = query.get("continue", "").partition(":")
        limit = int(text) if (text := query.get("limit", "")).isdecimal() and len(text) < 9 else 0
        params, path = self._selectors | {"limit": READ_PAGE}, self._resource.path(None, self._namespace)
        if version:  # Later pages are counted off the same snapshot.
            params |= {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        skip, position, is_full = int(start) if start.isdecimal() and len(start) < 9 else 0, 0, False
        while True:
            page = msgspec.json.decode(
                await self._hub.request("GET", path, params=params, accept=self._accept), type=_Page
            )
            version = version or page.metadata.resource_version
            for item in filter(None, map(self._visible, page.items or page.rows or ())):
                if (position := position + 1) > skip:
                    if is_full := 0 < limit <= len(shown) or not meter.takes(item):
                        break
                    shown.append(msgspec.Raw(item))
            if is_full or not page.metadata.next_page:
                break
            params = self._selectors | {"limit": READ_PAGE, "continue": page.metadata.next_page}
        meta = ListMeta(version, f"{version}:{skip + len(shown)}" if is_full else "")
        is_table = page.column_definitions is not None
        return msgspec.json.encode(
            _Page(meta, None, shown, page.column_definitions) if is_table else _Page(meta, shown)
        )

    def _visible(self, item: msgspec.Raw) -> bytes | None:
        text, is_row = bytes(item), "Table" in self._accept
        head = _head(bytes(msgspec.json.decode(text, type=_Wrapped).object) if is_row else text)
        if self._view.shows(self._resource, head.metadata):
            return text
        is_plain = self._accept == JSON and not self._namespace and not any(self._selectors.values())
        return self._view.anonymous_decision(text) if self._resource is DECISIONS and is_plain else None

    async def _watch(self) -> bytes:
        """The next events, then a bookmark to go on from."""
        query, meter, shown = self._request.query, _Meter(), list[bytes]()
        version, seconds = query.get("resourceVersion", ""), query.get("timeoutSeconds", "")
        wait = min(int(seconds), WATCH_SECONDS) if seconds.isdecimal() and len(seconds) < 9 else WATCH_SECONDS
        params: dict[str, str | int] = self._selectors | {
            "watch": "true",
            "resourceVersion": version,
            "timeoutSeconds": max(wait, 1),
        }
        path, headers = self._resource.path(None, self._namespace), [("Accept", self._accept)]
        lines = self._hub.transport.lines(
            path, params | {"allowWatchBookmarks": "true"}, headers, wait + 5, lambda: None
        )
        with suppress(TimeoutError):
            async with aclosing(lines), asyncio.timeout(None) as linger:
                async for line in lines:
                    event = msgspec.json.decode(line, type=_Wrapped)
                    if event.type == "ERROR":
                        raise api_error(200, bytes(event.object))
                    meta = _head(bytes(event.object)).metadata
                    if event.type != "BOOKMARK" and self._view.shows(self._resource, meta):
                        if not meter.takes(line):
                            break
                        shown.append(line)
                        linger.reschedule(linger.when() or asyncio.get_running_loop().time() + LINGER_SECONDS)
                    version = meta.resource_version
        bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}
        return b"\n".join([*shown, msgspec.json.encode(bookmark)])
