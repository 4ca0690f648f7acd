"""The Kubernetes API's verbs, on typed resources. Bodies are dicts, and may hold models."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Self, TypeVar

import msgspec

from muster.api.meta import Json, Model, Object, Resource, T
from muster.kube.errors import Conflict, KubeError, NotFound, Unreadable
from muster.kube.kubeconfig import Connection
from muster.kube.outline import outline
from muster.kube.patch import difference
from muster.kube.splitter import ListSplitter
from muster.kube.transport import REQUEST_SECONDS, Headers, Params, Transport

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
MANAGER = "muster"
PAGE_SIZE = 500

# The server reads an apply's body as YAML, which refuses these characters or takes them for line breaks.
_NOT_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]|\xef\xbb\xbf")

Decoded = TypeVar("Decoded")


class ListMeta(Model):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")
    remaining_item_count: int = 0


class Page(Model):
    """Part of a list. Items are decoded one by one, so that a bad one cannot hide the others."""

    metadata: ListMeta
    items: list[msgspec.Raw] | None = None

    def texts(self) -> list[bytes]:
        return [bytes(item) for item in self.items or []]  # A Raw would keep the whole page alive.


def accept(resource: Resource[Any], suffix: str = "") -> str:
    """The Accept header for a resource. It asks for metadata only, if that is all the model holds."""
    if resource.model is Object:
        return f"{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"
    return JSON


class Client:
    """Use with `async with`. Extra keyword arguments of the write verbs are query parameters."""

    def __init__(self, connection: Connection, *, concurrency: int = 32) -> None:
        self.transport = Transport(connection, concurrency)

    @classmethod
    def over(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client.transport = transport
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    @property
    def server(self) -> str:
        return self.transport.connection.server

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        headers: Headers = (),
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        if data and content_type == APPLY_PATCH and (not data.isascii() or b"\x7f" in data):
            data = _NOT_YAML.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)
        headers = [("Accept", accept), ("Content-Type", content_type), *headers]
        return await self.transport.request(method, path, params or {}, headers, data)

    async def get_json(self, path: str, *, accept: str = JSON, **params: str | int) -> Json:
        return self._decode(await self.request("GET", path, params=params, accept=accept), Json)

    async def get(self, resource: Resource[T], name: str, namespace: str = "") -> T:
        return _decode_object(resource, await self.request("GET", resource.path(name, namespace)))

    async def find(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        try:
            return await self.get(resource, name, namespace)
        except NotFound:
            return None

    async def pages(
        self, resource: Resource[Any], namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Page, None]:
        """A current, consistent list. It raises Expired if the pages are read too slowly."""
        path = resource.path(None, namespace)
        params: dict[str, str | int] = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE_SIZE}
        while True:
            page = self._decode_page(
                await self.request("GET", path, params=params, accept=accept(resource, "List"))
            )
            yield page
            if not page.metadata.next_page:
                return
            params["continue"] = page.metadata.next_page

    async def cached_pages(
        self, resource: Resource[Any], namespace: str = "", *, since: int, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Page, None]:
        """A list from the server's watch cache that is at least as new as `since`. The last page has its version.

        It is one response, split into pages here. The server's own pages would come from etcd while its cache fills,
        and would expire after the first once an idle resource's cache is behind etcd's compaction.
        """
        params: Params = {
            "labelSelector": labels,
            "fieldSelector": fields,
            "resourceVersion": since,
            "resourceVersionMatch": "NotOlderThan",
        }
        path, headers = resource.path(None, namespace), [("Accept", accept(resource, "List"))]
        splitter = ListSplitter()
        async with aclosing(self.transport.chunks(path, params, headers, REQUEST_SECONDS)) as chunks:
            async for chunk in chunks:
                yield Page(ListMeta(), [msgspec.Raw(item) for item in splitter.feed(chunk)])
        yield self._decode_page(bytes(splitter.frame))

    async def list(
        self, resource: Resource[T], namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> Sequence[T]:
        pages = self.pages(resource, namespace, labels=labels, fields=fields)
        return [_decode_object(resource, text) async for page in pages for text in page.texts()]

    async def version(self, resource: Resource[Any], namespace: str = "", *, fields: str = "") -> str:
        """The resourceVersion that a list would have now."""
        return (await self.peek(resource, namespace, fields=fields)).resource_version

    async def peek(self, resource: Resource[Any], namespace: str = "", *, fields: str = "") -> ListMeta:
        """A list's metadata, fetched with a limit of one item. Without `fields` it counts the remaining items."""
        return (await self.first_page(resource, namespace, fields=fields)).metadata

    async def first_page(self, resource: Resource[Any], namespace: str = "", *, fields: str = "") -> Page:
        """The start of a list, with the metadata of at most one item."""
        params: Params = {"fieldSelector": fields, "limit": 1}
        path, metadata = resource.path(None, namespace), accept(resource.seen_as(Object), "List")
        return self._decode_page(await self.request("GET", path, params=params, accept=metadata))

    async def create(self, resource: Resource[T], body: Json, **params: str) -> T:
        path = resource.path(None, body.get("metadata", {}).get("namespace", ""))
        return await self._write(resource, "POST", path, body, JSON, params)

    async def replace(self, resource: Resource[T], body: Json, subresource: str = "", **params: str) -> T:
        """Writes a whole object. Pass one that was read whole, or its other fields are lost."""
        return await self._write(resource, "PUT", _path_of(resource, body, subresource), body, JSON, params)

    async def apply(self, resource: Resource[T], body: Json, *, force: bool = True, **params: str) -> T:
        """Server-side apply."""
        params["force"] = "true" if force else "false"
        return await self._write(resource, "PATCH", _path_of(resource, body), body, APPLY_PATCH, params)

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        namespace: str,
        patch: Json,
        subresource: str = "",
        **params: str,
    ) -> T:
        """An unconditional merge patch."""
        path = resource.path(name, namespace, subresource)
        return await self._write(resource, "PATCH", path, patch, MERGE_PATCH, params)

    async def update(
        self, resource: Resource[T], obj: T, patch: Json, subresource: str = "", **params: str
    ) -> T:
        """A merge patch that raises Conflict if the object has changed since it was read."""
        if not patch:
            return obj
        meta = obj.metadata
        preconditions = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        patch = patch | {"metadata": patch.get("metadata", {}) | preconditions}
        return await self.patch(resource, meta.name, meta.namespace, patch, subresource, **params)

    async def update_status(self, resource: Resource[T], obj: T, status: Model) -> T:
        """Writes what differs from `obj.status`, if anything."""
        patch = difference(obj.status, status)  # type: ignore[attr-defined]
        return await self.update(resource, obj, {"status": patch} if patch else {}, "status")

    async def delete(self, resource: Resource[T], obj: Object, *, unchanged: bool = False) -> T | None:
        """Deletes the object with this UID, never a newer one of the same name. Returns it if finalizers keep it.

        With `unchanged`, it raises Conflict if the object has changed at all since it was read.
        """
        meta = obj.metadata
        preconditions = {"uid": meta.uid} | ({"resourceVersion": meta.resource_version} if unchanged else {})
        options = {"preconditions": preconditions, "propagationPolicy": "Background"}
        try:
            response = await self.request("DELETE", resource.path(meta.name, meta.namespace), options)
        except NotFound:
            return None
        except Conflict:
            if unchanged:
                raise
            return None  # The name belongs to another object now, so this one is gone.
        return (
            _decode_object(resource, response)
            if _decode_object(resource.seen_as(Object), response).deleting
            else None
        )

    async def _write(
        self,
        resource: Resource[T],
        method: str,
        path: str,
        body: Json,
        content_type: str,
        params: dict[str, str],
    ) -> T:
        params.setdefault("fieldManager", MANAGER)
        return _decode_object(
            resource, await self.request(method, path, body, params=params, content_type=content_type)
        )

    def _decode_page(self, text: bytes) -> Page:
        try:
            return self._decode(text, Page)
        except RecursionError:
            frame, items = outline(text, 2)
            return Page(self._decode(frame, Page).metadata, [msgspec.Raw(item) for item in items])

    def _decode(self, text: bytes, model: type[Decoded]) -> Decoded:
        try:
            return msgspec.json.decode(text, type=model)
        except msgspec.DecodeError as error:
            raise KubeError(f"{self.server} does not answer like a Kubernetes API server: {error}") from None


def _decode_object(resource: Resource[T], text: bytes) -> T:
    try:
        return resource.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(f"cannot read a {resource.kind} that the server sent: {error}") from None


def _path_of(resource: Resource[Any], body: Json, subresource: str = "") -> str:
    return resource.path(body["metadata"]["name"], body["metadata"].get("namespace", ""), subresource)
