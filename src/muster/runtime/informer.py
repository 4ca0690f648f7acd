"""A cache that follows the API server, and that shows this process its own writes at once.

It can still lag behind other writers. So updates carry the version that was read, and absence from a cache is
never grounds for a deletion: ask the server first.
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
    """Follows a resource: all of it, or one namespace, one name, or what a label selector picks.

    Under a selector other than a bare key, writes show only when the watch reports them.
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
        self._written: set[str] = set()
        self._earlier: Mapping[str, T] = {}
        self._awaited: dict[str, str] = {}  # The UIDs, by key, that a list has named and has yet to bring.
        self._gone: set[str] = set()  # Those that it never brought, until the watch reports their deletion.
        fields = f"metadata.name={name}" if name else ""
        self.reflector = Reflector(
            client, resource, self, namespace, labels=label, fields=fields, on_watching=self._recovered
        )

    @property
    def unbroken_since(self) -> float | None:
        """The monotonic time since which no change can have been missed. None during a gap."""
        return self.reflector.unbroken_since

    async def run(self) -> None:
        await self.reflector.run()

    def list_in_parts(self, earlier: Mapping[str, T]) -> None:
        """Has quick lists fetch only what is not known yet. `earlier` is what a former informer knew.

        Of that, only what the server lists as unchanged enters the cache.
        """
        self.reflector.keep, self._earlier = self._keep, earlier

    def known(self) -> Mapping[str, T]:
        return {**self._earlier, **self._objects}

    # Writes. Each is the client's verb of that name, with the answer put in the cache.

    async def create(self, body: Json, **params: str) -> T:
        return await self._through(self.client.create(self.resource, body, **params))

    async def update(self, obj: T, patch: Json, subresource: str = "") -> T:
        return await self._through(self.client.update(self.resource, obj, patch, subresource))

    async def update_status(self, obj: T, status: Model) -> T:
        return await self._through(self.client.update_status(self.resource, obj, status))

    async def add_finalizers(self, obj: T, *finalizers: str) -> T:
        return await self._set_finalizers(obj, dict.fromkeys([*obj.metadata.finalizers, *finalizers]))

    async def remove_finalizers(self, obj: T, *finalizers: str) -> T:
        try:
            return await self._set_finalizers(
                obj, [x for x in obj.metadata.finalizers if x not in finalizers]
            )
        except NotFound:  # An earlier pass removed the last one, and the watch has yet to say so.
            return obj

    async def delete(self, obj: Object, *, unchanged: bool = False) -> T | None:
        """The object stays in the cache until the watch reports that it has gone."""
        kept = await self.client.delete(self.resource, obj, unchanged=unchanged)
        return kept and self.observe(kept)

    def observe(self, obj: T) -> T:
        """Takes in an object that the server has just returned, unless the watch has already passed it."""
        if self._selects(obj) and version_of(obj) > self.reflector.position and self._is_news(obj):
            self._written.add(obj.key)
            self.reflector.written = max(self.reflector.written, version_of(obj))
            self.store(obj.key, obj)
        return obj

    def _selects(self, obj: Object) -> bool:
        """The watch would never correct or remove any other object."""
        meta = obj.metadata
        labelled = not self._label or self._label in meta.labels
        return labelled and self._namespace in ("", meta.namespace) and self._name in ("", meta.name)

    async def _through(self, write: Awaitable[T]) -> T:
        return self.observe(await write)

    async def _set_finalizers(self, obj: T, finalizers: Iterable[str]) -> T:
        wanted = list(finalizers)
        return (
            obj
            if wanted == obj.metadata.finalizers
            else await self.update(obj, {"metadata": {"finalizers": wanted}})
        )

    # What the reflector calls.

    def list_started(self) -> None:
        self._listed, self._written, self._awaited = {}, set(), {}

    def listed(self, head: Object, text: bytes) -> None:
        if not self._keep(head):
            self._listed[head.key] = self._decode(head, text) or self.get(head.key)
        self._awaited.pop(head.key, None)

    def _keep(self, head: Object) -> bool:
        """Lists the object if it is known as it is. If not, a later part has to bring it."""
        key = head.key
        known = self.get(key) or self._earlier.get(key)
        if known is None or known.metadata != head.metadata:
            self._awaited[key] = head.metadata.uid
            return False
        self._listed[key] = known
        return True

    def list_ended(self, version: int) -> None:
        listed, self._listed, self._earlier = self._listed, {}, {}
        self._gone, self._awaited = set(self._awaited.values()), {}
        for key in [*listed, *(self._objects.keys() - listed.keys())]:
            cached = self.get(key)
            # Only a write made during the list can be newer. Other large versions are from a former server.
            newer = cached is not None and key in self._written and version_of(cached) > version
            gone = cached is not None and cached.metadata.uid in self._gone
            if (gone or not newer) and cached is not listed.get(key):
                self.store(key, listed.get(key))
        self.error = None
        self.synced.set()

    def changed(self, head: Object, text: bytes, deleted: bool) -> None:
        self._written.discard(head.key)
        cached = self.get(head.key)
        if deleted:
            self._gone.discard(head.metadata.uid)
            if cached is not None and version_of(cached) <= version_of(head):
                self.store(head.key, None)
        elif self._is_news(head) and (obj := self._decode(head, text)):
            self.store(head.key, obj)

    def failed(self, error: KubeError) -> None:
        self.error = error

    def _recovered(self) -> None:
        self.error = None

    def _is_news(self, obj: Object) -> bool:
        cached = self.get(obj.key)
        return obj.metadata.uid not in self._gone and (cached is None or version_of(obj) > version_of(cached))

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
        self._all: dict[tuple[Resource[Any], str, str, str], Informer[Any]] = {}

    def of(
        self, resource: Resource[T], namespace: str = "", *, label: str = "", name: str = ""
    ) -> Informer[T]:
        view = resource, namespace, label, name
        if view not in self._all:
            self._all[view] = Informer(self.client, resource, namespace, label=label, name=name)
            self._all[view].reflector.quick_lists = self._quick_lists and not (namespace or name)
        return self._all[view]

    def all(self) -> list[Informer[Any]]:
        return list(self._all.values())
