"""A cache that watches the API server, and that shows this process its own writes at once.

It can still lag behind other writers. So updates carry the version that was read, and absence from a cache is
never a reason to delete: ask the server first.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any

import msgspec

from muster.api.meta import Json, Model, Object, Resource, T
from muster.kube.client import Client
from muster.kube.errors import KubeError, NotFound
from muster.runtime import logs
from muster.runtime.cache import Cache
from muster.runtime.reflector import Reflector, version_of


class Informer(Cache[T]):
    """Caches a resource: all of it, or one namespace, one name, or what a label selector matches.

    With a selector other than a bare key, own writes show only when the watch reports them.
    """

    def __init__(
        self, client: Client, resource: Resource[T], namespace: str = "", *, label: str = "", name: str = ""
    ) -> None:
        super().__init__()
        self.client, self.resource = client, resource
        self.synced = asyncio.Event()
        self.error: KubeError | None = None  # Why the last list or watch failed, until one succeeds.
        self._namespace, self._label, self._name = namespace if resource.namespaced else "", label, name
        self._listed: dict[str, T | None] = {}
        self._written: set[str] = (
            set()
        )  # Keys that this process has written, and the watch has yet to report.
        self._earlier: Mapping[str, T] = {}
        # UIDs, by key, that the metadata list named and that no part has returned yet.
        self._unfetched: dict[str, str] = {}
        # UIDs that no part returned, until the watch reports their deletion.
        self._deleted_uids: set[str] = set()
        fields = f"metadata.name={name}" if name else ""
        self.reflector = Reflector(
            client, resource, self, namespace, labels=label, fields=fields, on_watching=self._clear_error
        )

    @property
    def unbroken_since(self) -> float | None:
        """The `clock.monotonic()` time since which no change can have been missed. None during a gap."""
        return self.reflector.unbroken_since

    async def run(self) -> None:
        await self.reflector.run()

    def list_in_parts(self, earlier: Mapping[str, T]) -> None:
        """Makes quick lists fetch only objects that are not cached. `earlier` is a previous informer's `known()`.

        Of those objects, only the ones that the server lists as unchanged enter the cache.
        """
        self.reflector.keep, self._earlier = self._reuse_cached, earlier

    def known(self) -> Mapping[str, T]:
        return {**self._earlier, **self._objects}

    # Writes. Each is the client's verb of that name, with the response stored in the cache.

    async def create(self, body: Json, **params: str) -> T:
        return await self._write_through(self.client.create(self.resource, body, **params))

    async def update(self, obj: T, patch: Json, subresource: str = "") -> T:
        return await self._write_through(self.client.update(self.resource, obj, patch, subresource))

    async def update_status(self, obj: T, status: Model) -> T:
        return await self._write_through(self.client.update_status(self.resource, obj, status))

    async def add_finalizers(self, obj: T, *finalizers: str) -> T:
        return await self._set_finalizers(obj, dict.fromkeys([*obj.metadata.finalizers, *finalizers]))

    async def remove_finalizers(self, obj: T, *finalizers: str) -> T:
        try:
            remaining = [name for name in obj.metadata.finalizers if name not in finalizers]
            return await self._set_finalizers(obj, remaining)
        except NotFound:  # An earlier reconcile removed the last one, and the watch has yet to report that.
            return obj

    async def delete(self, obj: Object, *, unchanged: bool = False) -> T | None:
        """The object stays in the cache until the watch reports its deletion."""
        terminating = await self.client.delete(self.resource, obj, unchanged=unchanged)
        return terminating and self.observe(terminating)

    def observe(self, obj: T) -> T:
        """Caches an object that the server has just returned, unless the watch is already past its version."""
        if self._in_view(obj) and version_of(obj) > self.reflector.position and self._is_newer(obj):
            self._written.add(obj.key)
            self.reflector.written = max(self.reflector.written, version_of(obj))
            self.store(obj.key, obj)
        return obj

    def _in_view(self, obj: Object) -> bool:
        """Whether the watch covers the object. Any other would never be updated or removed once it is cached."""
        meta = obj.metadata
        labelled = not self._label or self._label in meta.labels
        return labelled and self._namespace in ("", meta.namespace) and self._name in ("", meta.name)

    async def _write_through(self, write: Awaitable[T]) -> T:
        return self.observe(await write)

    async def _set_finalizers(self, obj: T, finalizers: Iterable[str]) -> T:
        wanted = list(finalizers)
        return (
            obj
            if wanted == obj.metadata.finalizers
            else await self.update(obj, {"metadata": {"finalizers": wanted}})
        )

    # The reflector's Sink.

    def list_started(self) -> None:
        self._listed, self._written, self._unfetched = {}, set(), {}

    def listed(self, head: Object, text: bytes) -> None:
        if not self._reuse_cached(head):
            self._listed[head.key] = self._decode(head, text) or self.get(head.key)
        self._unfetched.pop(head.key, None)

    def _reuse_cached(self, head: Object) -> bool:
        """Lists the cached object if its metadata is unchanged. If not, a later part has to fetch it."""
        key = head.key
        known = self.get(key) or self._earlier.get(key)
        if known is None or known.metadata != head.metadata:
            self._unfetched[key] = head.metadata.uid
            return False
        self._listed[key] = known
        return True

    def list_ended(self, version: int) -> None:
        listed, self._listed, self._earlier = self._listed, {}, {}
        self._deleted_uids, self._unfetched = set(self._unfetched.values()), {}
        for key in [*listed, *(self._objects.keys() - listed.keys())]:
            cached = self.get(key)
            # Only a write made during the list can be newer. Other higher versions predate a server rebuild.
            newer = cached is not None and key in self._written and version_of(cached) > version
            deleted = cached is not None and cached.metadata.uid in self._deleted_uids
            if (deleted or not newer) and cached is not listed.get(key):
                self.store(key, listed.get(key))
        self.error = None
        self.synced.set()

    def changed(self, head: Object, text: bytes, deleted: bool) -> None:
        self._written.discard(head.key)
        cached = self.get(head.key)
        if deleted:
            self._deleted_uids.discard(head.metadata.uid)
            if cached is not None and version_of(cached) <= version_of(head):
                self.store(head.key, None)
        elif self._is_newer(head) and (obj := self._decode(head, text)):
            self.store(head.key, obj)

    def failed(self, error: KubeError) -> None:
        self.error = error

    def _clear_error(self) -> None:
        self.error = None

    def _is_newer(self, obj: Object) -> bool:
        cached = self.get(obj.key)
        return obj.metadata.uid not in self._deleted_uids and (
            cached is None or version_of(obj) > version_of(cached)
        )

    def _decode(self, head: Object, text: bytes) -> T | None:
        try:
            return self.resource.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            logs.warning(
                "object is unreadable", resource=self.resource.full_name, key=head.key, error=str(error)
            )
            return None


class Informers:
    """One informer for each view of a resource, shared by the controllers that ask for it."""

    def __init__(self, client: Client, *, quick_lists: bool = False) -> None:
        self.client, self._quick_lists = client, quick_lists
        self._by_view: dict[tuple[Resource[Any], str, str, str], Informer[Any]] = {}

    def of(
        self, resource: Resource[T], namespace: str = "", *, label: str = "", name: str = ""
    ) -> Informer[T]:
        view = resource, namespace, label, name
        if view not in self._by_view:
            self._by_view[view] = Informer(self.client, resource, namespace, label=label, name=name)
            self._by_view[view].reflector.quick_lists = self._quick_lists and not (namespace or name)
        return self._by_view[view]

    def use(self, informer: Informer[T], namespace: str) -> None:
        """Has `of` return this one, which may be of a subclass, for its resource in that namespace."""
        self._by_view[informer.resource, namespace, "", ""] = informer

    def all(self) -> list[Informer[Any]]:
        return list(self._by_view.values())
