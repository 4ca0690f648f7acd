"""Knows the live state of the objects that works name, and says when one changes.

There is one watch for each resource in use. It sees all objects of that resource but keeps only the named ones,
so nothing is added to users' objects and the rest of the cluster is not cached.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from muster import clock
from muster.api.meta import Document, Json, Object, Resource, object_key
from muster.kube.absence import look_up
from muster.kube.client import Client
from muster.kube.errors import ApiError, KubeError
from muster.runtime import logs
from muster.runtime.reflector import Reflector, version_of

POLL_SECONDS = 10


@dataclass(eq=False, slots=True)
class Slot:
    """One object. Hold `lock` from reading it to writing it, since works can share it."""

    watch: "Watch"
    name: str
    namespace: str
    live: Document | None = None
    last: Document | None = None  # The state in which it was deleted, if that was seen.
    version: int = 0
    known_at: float | None = None  # None means that it has to be read.
    users: set[str] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def resource(self) -> Resource[Document]:
        return self.watch.resource

    def json(self, document: Document) -> Json:
        """Items in a list of a built-in kind come without these two."""
        return {"apiVersion": self.resource.api_version, "kind": self.resource.kind} | document.json()

    async def read(self) -> Document | None:
        self.watch.start()
        polled_out = self.watch.problem and clock.monotonic() - (self.known_at or 0) > POLL_SECONDS / 2
        if self.known_at is None or polled_out:
            before = self.version
            live = await look_up(self.watch.client, self.resource, self.name, self.namespace)
            if (
                self.version == before
            ):  # Nothing came meanwhile, so this holds even if versions went backwards.
                self.settle(live, version_of(live) if live else before)
            elif live:
                self.offer(live, version_of(live))
            self.known_at = clock.monotonic()
        return self.live

    async def write(self, request: Awaitable[Document | None]) -> Document | None:
        """Takes in the answer to a write or delete. After a failure, the object is read again."""
        self.watch.start()
        before = self.version
        try:
            live = await request
        except BaseException:
            self.known_at = None
            raise
        if live:
            self.offer(live, version_of(live))
        elif self.version == before:
            self.settle(None, before)
        return live

    def offer(self, live: Document | None, version: int) -> bool:
        """Answers and watch events overtake each other, so only a later state is taken."""
        if version <= self.version:
            return False
        self.settle(live, version)
        return True

    def settle(self, live: Document | None, version: int) -> None:
        self.live, self.version, self.known_at = live, version, clock.monotonic()
        if live:
            self.last = None


class Watch:
    """The slots of one resource. It is its reflector's sink."""

    def __init__(self, tracker: "Tracker", resource: Resource[Document]) -> None:
        self.client, self.resource = tracker.client, resource
        self.slots: dict[str, Slot] = {}
        self._tracker = tracker
        self._reflector = Reflector(self.client, resource, self)
        self._task: asyncio.Task[None] | None = None
        self._refusal = ""
        self._asked_at = 0.0
        self._listed: dict[str, Document | None] = {}

    @property
    def problem(self) -> str:
        """Why the objects are polled, if they are."""
        return self._refusal if self._reflector.unbroken_since is None else ""

    def start(self) -> None:
        if self._task is None:
            self._task = self._tracker.spawn(self._reflector)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def list_started(self) -> None:
        # A slot that is added later is read by itself, and the watch starts from before that read.
        self._asked_at, self._listed = clock.monotonic(), dict.fromkeys(self.slots)

    def listed(self, head: Object, text: bytes) -> None:
        if head.key in self._listed:
            self._listed[head.key] = Document(head.metadata, text)

    def list_ended(self, version: int) -> None:
        listed, self._listed = self._listed, {}
        for key, live in listed.items():
            slot = self.slots.get(key)
            if slot is None or ((slot.known_at or 0) > self._asked_at and slot.version > version):
                continue
            changed = (live and live.metadata) != (slot.live and slot.live.metadata)
            slot.settle(live, version_of(live) if live else version)
            if changed:
                self._tell(slot)

    def changed(self, head: Object, text: bytes, deleted: bool) -> None:
        self._refusal = ""
        if slot := self.slots.get(head.key):
            document = Document(head.metadata, text)
            # The write that removes a last finalizer is answered with the object, at its deletion's version.
            if deleted and version_of(head) >= slot.version:
                slot.settle(None, version_of(head))
                slot.last = document
                self._tell(slot)
            elif not deleted and slot.offer(document, version_of(head)):
                self._tell(slot)

    def failed(self, error: KubeError) -> None:
        # After the others a list comes at once, or nothing could be polled either.
        refusal = str(error) if isinstance(error, ApiError) and error.code not in (401, 410, 429) else ""
        if refusal and not self._refusal:
            for slot in self.slots.values():
                self._tell(slot)
        self._refusal = refusal

    def _tell(self, slot: Slot) -> None:
        for user in slot.users:
            self._tracker.on_change(user)


class Tracker:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.on_change: Callable[[str], None] = lambda user: None
        self._watches: dict[Resource[Document], Watch] = {}
        self._held: dict[str, set[Slot]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Owns the watches, which come and go."""
        try:
            await asyncio.Future()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def slot(self, user: str, resource: Resource[Document], name: str, namespace: str) -> Slot:
        """From now on, `on_change(user)` is called when the object changes."""
        if resource not in self._watches:
            self._watches[resource] = Watch(self, resource)
        watch, key = self._watches[resource], object_key(name, namespace)
        if key not in watch.slots:
            watch.slots[key] = Slot(watch, name, namespace)
        watch.slots[key].users.add(user)
        self._held.setdefault(user, set()).add(watch.slots[key])
        return watch.slots[key]

    def keep_only(self, user: str, slots: Collection[Slot] = ()) -> None:
        held = self._held.pop(user, set())
        for slot in held.difference(slots):
            slot.users.remove(user)
            if not slot.users:
                del slot.watch.slots[object_key(slot.name, slot.namespace)]
            if not slot.watch.slots:
                self._watches.pop(slot.resource).stop()
        if slots:
            self._held[user] = set(slots)

    def spawn(self, reflector: Reflector) -> asyncio.Task[None]:
        task = asyncio.create_task(_for_ever(reflector))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _for_ever(reflector: Reflector) -> None:
    while True:
        try:
            await reflector.run()
        except Exception as error:  # Nobody awaits this task, and a dead watch would hide every drift.
            logs.failure("watch crashed; restarting", error)
            await clock.sleep(POLL_SECONDS)
