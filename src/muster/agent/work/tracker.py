"""Caches the live state of the objects that works list, and notifies subscribers when one changes.

There is one watch for each resource in use. It sees all objects of that resource but caches only the tracked ones,
so subscribers' objects need no label and the rest of the cluster is not kept in memory.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from muster import clock
from muster.agent.work.ownership import annotation_of, is_paused_at_cluster, owners_of
from muster.api.kept import KEPT_FROM
from muster.api.meta import Document, Json, Object, ObjectMeta, Resource, object_key
from muster.api.reasons import work as reasons
from muster.api.release import PAUSED
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import ApiError, Conflict, KubeError, NotFound
from muster.runtime import logs
from muster.runtime.reflector import Reflector, version_of

POLL_SECONDS = 10
WRITE_ATTEMPTS = 4  # For a write that keeps losing races with other writers.


class ObjectPaused(MusterError):
    reason = reasons.OBJECT_PAUSED


@dataclass(eq=False, slots=True)
class TrackedObject:
    """One cached object. Hold `lock` from reading it to writing it, since works can share it."""

    watch: "ResourceWatch"
    name: str
    namespace: str
    live: Document | None = None
    final_state: Document | None = None  # The state in which it was deleted, if the watch saw that.
    version: int = 0
    synced_at: float | None = None  # None means that it has to be read.
    subscribers: tuple[str, ...] = ()  # Nearly always one, for which a set is four times as large.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def resource(self) -> Resource[Document]:
        return self.watch.resource

    @property
    def paused(self) -> bool:
        live = self.live
        return live is not None and PAUSED in live.metadata.annotations and is_paused_at_cluster(live.json())

    def json(self, document: Document) -> Json:
        """Adds apiVersion and kind, which the items in a list of a built-in kind lack."""
        return {"apiVersion": self.resource.api_version, "kind": self.resource.kind} | document.json()

    async def read(self) -> Document | None:
        self.watch.start()
        poll_due = self.watch.error and clock.monotonic() - (self.synced_at or 0) > POLL_SECONDS / 2
        if self.synced_at is None or poll_due:
            before = self.version
            live = await find_strictly(self.watch.client, self.resource, self.name, self.namespace)
            # If no event came meanwhile, the response is current even if resource versions went backwards.
            if self.version == before:
                self.store(live, version_of(live) if live else before)
            elif live:
                self.store_if_newer(live, version_of(live))
            self.synced_at = clock.monotonic()
        return self.live

    async def write(self, request: Awaitable[Document | None]) -> Document | None:
        """Awaits a write or delete, and caches the response. After a failure, the object is read again.

        Every write passes here, also one that is retried after losing to the write that paused the object.
        """
        if self.paused:
            if inspect.iscoroutine(request):
                request.close()
            raise ObjectPaused(f"it is paused; remove its annotation {PAUSED} on the cluster to resume")
        return await self._write(request)

    async def _write(self, request: Awaitable[Document | None]) -> Document | None:
        self.watch.start()
        before = self.version
        try:
            live = await request
        except BaseException:
            self.synced_at = None
            raise
        if live:
            self.store_if_newer(live, version_of(live))
        elif self.version == before:
            self.store(None, before)
        return live

    async def patch_metadata(self, live: Json, **fields: object) -> Document | None:
        """Raises Conflict if the object has changed since `live` was read."""
        return await self.write(self._patch_metadata(live, fields))

    async def set_ownership(self, live: Json, owners: list[Json], *, kept_from: str | None = None) -> None:
        """Writes the owners and KEPT_FROM where they differ; "" removes that. A paused object must not miss this."""
        fields: Json = {} if owners == owners_of(live) else {"ownerReferences": owners}
        if kept_from not in (None, annotation_of(live, KEPT_FROM)):
            fields["annotations"] = {KEPT_FROM: kept_from or None}
        if fields:
            await self._write(self._patch_metadata(live, fields))
            # The watch does not report a version that the response has brought, and a list of kept objects must know.
            self.watch.notify(self)

    async def delete(self, live: Json, writer: Client | None = None) -> Document | None:
        """Returns the object if it is not gone yet. Raises Conflict if it has changed since `live` was read."""
        read = ObjectMeta(
            self.name, self.namespace, live["metadata"]["uid"], live["metadata"]["resourceVersion"]
        )
        return await self.write(
            (writer or self.watch.client).delete(self.resource, Object(read), unchanged=True)
        )

    async def change(self, attempt: Callable[[Json], Awaitable[object]]) -> None:
        """Calls `attempt` with the live object, if it exists, and again whenever that loses a race."""
        async with self.lock:
            for _ in range(WRITE_ATTEMPTS):
                with suppress(Conflict, NotFound):
                    if (document := await self.read()) is not None:
                        await attempt(self.json(document))
                    return
        raise MusterError("it keeps changing", reason=reasons.WRITE_CONFLICT)

    def _patch_metadata(self, live: Json, fields: Json) -> Awaitable[Document]:
        preconditions = {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
        patch = {"metadata": fields | preconditions}
        return self.watch.client.patch(self.resource, self.name, self.namespace, patch)

    def store_if_newer(self, live: Document | None, version: int) -> bool:
        """Responses and watch events can arrive out of order."""
        if version <= self.version:
            return False
        self.store(live, version)
        return True

    def store(self, live: Document | None, version: int) -> None:
        self.live, self.version, self.synced_at = live, version, clock.monotonic()
        if live:
            self.final_state = None


class ResourceWatch:
    """The tracked objects of one resource, and the sink of the reflector that watches it."""

    def __init__(self, tracker: "ObjectTracker", resource: Resource[Document]) -> None:
        self.client, self.resource = tracker.client, resource
        self.objects: dict[str, TrackedObject] = {}
        self._tracker = tracker
        self._reflector = Reflector(self.client, resource, self)
        self._task: asyncio.Task[None] | None = None
        self._error = ""
        self._list_started_at = 0.0
        self._listed: dict[str, Document | None] = {}

    @property
    def error(self) -> str:
        """Why the resource cannot be watched. While this is set, its objects are polled."""
        return self._error if self._reflector.unbroken_since is None else ""

    def start(self) -> None:
        if self._task is None:
            self._task = self._tracker.spawn(self._reflector)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def list_started(self) -> None:
        # An object that is tracked later is read on its own, and the watch starts from before that read.
        self._list_started_at, self._listed = clock.monotonic(), dict.fromkeys(self.objects)

    def listed(self, head: Object, text: bytes) -> None:
        if head.key in self._listed:
            self._listed[head.key] = Document(head.metadata, text)

    def list_ended(self, version: int) -> None:
        listed, self._listed = self._listed, {}
        for key, live in listed.items():
            tracked = self.objects.get(key)
            if tracked is None or (
                (tracked.synced_at or 0) > self._list_started_at and tracked.version > version
            ):
                continue
            changed = (live and live.metadata) != (tracked.live and tracked.live.metadata)
            tracked.store(live, version_of(live) if live else version)
            if changed:
                self.notify(tracked)

    def changed(self, head: Object, text: bytes, deleted: bool) -> None:
        self._error = ""
        if tracked := self.objects.get(head.key):
            document = Document(head.metadata, text)
            # The write that removes the last finalizer returns the object, at the version of its deletion.
            if deleted and version_of(head) >= tracked.version:
                tracked.store(None, version_of(head))
                tracked.final_state = document
                self.notify(tracked)
            elif not deleted and tracked.store_if_newer(document, version_of(head)):
                self.notify(tracked)

    def failed(self, error: KubeError) -> None:
        # After any other error, either a new list follows at once or polling would fail too.
        message = str(error) if isinstance(error, ApiError) and error.code not in (401, 410, 429) else ""
        if message and not self._error:
            for tracked in self.objects.values():
                self.notify(tracked)
        self._error = message

    def notify(self, tracked: TrackedObject) -> None:
        for subscriber in tracked.subscribers:
            prefix, _, key = subscriber.rpartition("/")
            if listener := self._tracker.listeners.get(prefix):
                listener(key)


class ObjectTracker:
    def __init__(self, client: Client) -> None:
        self.client = client
        # A subscriber is a work's name, or "PREFIX/KEY" for another controller. These are by prefix.
        self.listeners: dict[str, Callable[[str], None]] = {}
        self._watches: dict[Resource[Document], ResourceWatch] = {}
        self._subscriptions: dict[str, list[TrackedObject]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Runs until cancelled, and then stops all watches."""
        try:
            await asyncio.Future()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def track(
        self, subscriber: str, resource: Resource[Document], name: str, namespace: str
    ) -> TrackedObject:
        """Subscribes to the object: the subscriber's listener is called whenever it changes."""
        if resource not in self._watches:
            self._watches[resource] = ResourceWatch(self, resource)
        watch, key = self._watches[resource], object_key(name, namespace)
        if key not in watch.objects:
            watch.objects[key] = TrackedObject(watch, name, namespace)
        tracked = watch.objects[key]
        if subscriber not in tracked.subscribers:
            tracked.subscribers += (subscriber,)
            self._subscriptions.setdefault(subscriber, []).append(tracked)
        return tracked

    def keep_only(self, subscriber: str, objects: Collection[TrackedObject] = ()) -> None:
        """Ends the subscriber's other subscriptions, and the watches that nobody needs any more."""
        wanted = set(objects)
        for tracked in set(self._subscriptions.pop(subscriber, ())) - wanted:
            tracked.subscribers = tuple(other for other in tracked.subscribers if other != subscriber)
            if not tracked.subscribers:
                del tracked.watch.objects[object_key(tracked.name, tracked.namespace)]
            if not tracked.watch.objects:
                self._watches.pop(tracked.resource).stop()
        if wanted:
            self._subscriptions[subscriber] = list(wanted)

    def spawn(self, reflector: Reflector) -> asyncio.Task[None]:
        task = asyncio.create_task(_run_forever(reflector))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _run_forever(reflector: Reflector) -> None:
    while True:
        try:
            await reflector.run()
        except Exception as error:  # Nobody awaits this task, and a dead watch would hide every drift.
            logs.failure("watch crashed; restarting", error)
            await clock.sleep(POLL_SECONDS)
