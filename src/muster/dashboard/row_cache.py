"""Watches one kind on the hub, and caches a row for each object."""

from collections.abc import Callable
from typing import Generic

import msgspec

from muster import clock
from muster.api.meta import Object, Resource, T
from muster.dashboard.rows import Row, row_of
from muster.kube.client import Client
from muster.kube.errors import Expired, Forbidden, KubeError, NotFound
from muster.runtime.reflector import Reflector
from muster.runtime.tasks import race

RECHECK_SECONDS = 30


class RowCache(Generic[T]):
    """`summarize` makes an object's row, or returns None to skip it. `notify` is called on every change."""

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        summarize: Callable[[T], Row | None],
        notify: Callable[[], None],
        namespace: str = "",
        labels: str = "",
    ) -> None:
        self.resource, self._summarize, self._notify = resource, summarize, notify
        self.rows: dict[str, Row] = {}
        self.generation = 0
        self.loaded = False
        self.error: KubeError | None = None
        self._listed: dict[str, Row] | None = None
        self._client, self._namespace, self._labels = client, namespace, labels

    async def run(self) -> None:
        while True:
            reflector = Reflector(
                self._client,
                self.resource,
                self,
                self._namespace,
                labels=self._labels,
                on_watching=self._watching,
            )
            await race(reflector.run(), self._until_refused())

    async def _until_refused(self) -> None:
        """A watch goes on for minutes after the right to it is gone."""
        while True:
            await clock.sleep(RECHECK_SECONDS)
            try:
                if self.rows:
                    await self._client.peek(self.resource, self._namespace, fields="metadata.name=none")
            except KubeError as error:
                if isinstance(error, Forbidden):
                    return

    def objects(self) -> list[T]:
        """The whole objects, for a kind whose rows hold them."""
        return [row.data for row in self.rows.values() if row.data]

    @property
    def refused(self) -> bool:
        """Whether the hub answers, but forbids this kind or does not serve it."""
        return isinstance(self.error, Forbidden | NotFound)

    def problem(self, *, brief: bool = False) -> str:
        """Why the rows are missing or late, if the cause is specific to this kind."""
        kinds = f"{self.resource.kind}s"
        if isinstance(self.error, NotFound):
            return f"This hub does not serve {kinds}. `muster init` adds them."
        if self.refused and self.loaded:
            return f"You may not watch {kinds}, so changes show some seconds late."
        if self.refused:
            return f"You may not list {kinds}." + ("" if brief else f" The hub says: {self.error}")
        if self.loaded:
            return ""
        return f"Cannot read {kinds}: {self.error}" if self.error else f"Loading {kinds}…"

    # The reflector's Sink protocol.

    def list_started(self) -> None:
        self._listed = {}

    def listed(self, head: Object, text: bytes) -> None:
        if self._listed is not None and (row := self._row(head, text)):
            self._listed[head.key] = row

    def list_ended(self, version: int) -> None:
        self.rows, self._listed, self.loaded = self._listed or {}, None, True
        self._changed()

    def changed(self, head: Object, text: bytes, deleted: bool) -> None:
        if row := None if deleted else self._row(head, text):
            self.rows[head.key] = row
        elif self.rows.pop(head.key, None) is None:
            return
        self._changed()

    def failed(self, error: KubeError) -> None:
        if not isinstance(error, Expired):  # That is routine, and a new list follows at once.
            self.error = error
            if self.refused and self._listed is not None:  # Rows that may not be listed any more are hidden.
                self.rows, self.loaded = {}, False
            self._changed()
        self._listed = None

    def _watching(self) -> None:
        if self.error:
            self.error = None
            self._changed()

    def _changed(self) -> None:
        self.generation += 1
        self._notify()

    def _row(self, head: Object, text: bytes) -> Row | None:
        try:
            return self._summarize(self.resource.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            return row_of(head, "Unknown", f"This version of Muster cannot read it: {error}")
