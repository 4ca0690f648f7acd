"""The caches that the pages are rendered from. A user's browsers share them, so another tab costs the hub nothing."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from muster.api import addon, cluster, placement
from muster.api.builtin import SIGNING_REQUESTS
from muster.api.meta import Document, Resource, T, View
from muster.api.node import FLEET_NODES
from muster.api.operation import OPERATIONS
from muster.api.release import RELEASES
from muster.api.source import SOURCES
from muster.api.work import WORK_SUMMARIES
from muster.dashboard import rows
from muster.dashboard.hub_probe import HubProbe
from muster.dashboard.row_cache import RowCache
from muster.dashboard.rows import Row
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError, Unreachable

Value = TypeVar("Value")
MAX_MEMOIZED = 16
FETCH_SECONDS = 10
_SELF_REVIEWS = Resource(
    "authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", Document, False
)


class HubStore:
    """With a `namespace`, releases and placements are those of that namespace alone."""

    def __init__(
        self, client: Client, probe: HubProbe, namespace: str = "", teams: Sequence[str] = ()
    ) -> None:
        self.probe, self.teams = probe, teams  # The teams that the user can choose from.
        self.client, self.namespace, self.user = client, namespace, ""
        self.watchers: set[asyncio.Event] = set()  # Each is set at every change.
        self._caches: list[RowCache[Any]] = []
        self._memoized: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()
        self._on_clusters: dict[str, tuple[tuple[int, int], list[Row]]] = {}
        self.clusters = self._add_cache(cluster.CLUSTERS, rows.cluster_row)
        self.requests = self._add_cache(SIGNING_REQUESTS, rows.request_row, labels=cluster.CLUSTER_LABEL)
        self.releases = self._add_cache(RELEASES, rows.release_row, namespace)
        self.sources = self._add_cache(SOURCES, rows.source_row, namespace)
        self.works = self._add_cache(WORK_SUMMARIES, rows.work_row)
        self.addons = self._add_cache(addon.ADDONS, rows.addon_row)
        self.management_addons = self._add_cache(addon.MANAGEMENT_ADDONS, rows.object_row)
        self.placements = self._add_cache(placement.PLACEMENTS, rows.placement_row, namespace)
        self.nodes = self._add_cache(FLEET_NODES, rows.node_row)
        self.operations = self._add_cache(OPERATIONS, rows.operation_row)
        # What the scheduler reads, to explain a placement.
        self.sets = self._add_cache(cluster.SETS, rows.object_row)
        self.bindings = self._add_cache(cluster.SET_BINDINGS, rows.object_row, namespace)
        self.decisions = self._add_cache(placement.DECISIONS, rows.object_row, namespace)
        self.scores = self._add_cache(placement.SCORES, rows.object_row)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in self._caches:
                tasks.create_task(cache.run())
            with suppress(KubeError):
                review = await self.client.create(_SELF_REVIEWS, {})
                self.user = review.json().get("status", {}).get("userInfo", {}).get("username", "")
                self._notify()

    def outage(self) -> str:
        """The error that keeps the caches from updating, if there is one."""
        errors = (str(cache.error) for cache in self._caches if cache.error and not cache.refused)
        return self.probe.outage or next(errors, "")

    def work_rows(self) -> list[Row]:
        return self._rows_on_clusters(self.works)

    def addon_rows(self) -> list[Row]:
        return self._rows_on_clusters(self.addons)

    def _rows_on_clusters(self, cache: RowCache[Any]) -> list[Row]:
        """An object whose agent is unreachable is Unknown, whatever its last status."""
        version, kind = (cache.generation, self.clusters.generation), cache.resource.kind
        if kind not in self._on_clusters or version != self._on_clusters[kind][0]:
            offline = {
                name: f"Its cluster is {row.state.lower()}"
                for name, row in self.clusters.rows.items()
                if row.state in ("Unreachable", "Unavailable", "Denied")
            }
            current = [
                replace(
                    row, state="Unknown", note=f"{offline[row.namespace]}; it was last {row.state.lower()}"
                )
                if row.namespace in offline
                else row
                for row in cache.rows.values()
            ]
            self._on_clusters[kind] = version, current
        return self._on_clusters[kind][1]

    async def fetch(self, resource: Resource[View], row: Row) -> View | None:
        """The whole object, which is read again only when its row has changed."""
        return await self.memoize(
            (resource, row.key), row.version, lambda: self.client.find(resource, row.name, row.namespace)
        )

    async def memoize(self, key: Hashable, version: Hashable, make: Callable[[], Awaitable[Value]]) -> Value:
        """Caches what `make` returns for this key, until the version changes."""
        cached = self._memoized.get(key)
        value: Value
        try:
            async with asyncio.timeout(FETCH_SECONDS if cached or not self.outage() else 0):
                value = cached[1] if cached and cached[0] == version else await make()
        except (Unreachable, TimeoutError):
            if cached is None:
                raise MusterError("The hub does not answer. This page returns when it does.") from None
            version, value = cached  # The banner says that it is the last known state.
        self._memoized[key] = version, value
        self._memoized.move_to_end(key)
        if len(self._memoized) > MAX_MEMOIZED:
            self._memoized.popitem(last=False)
        return value

    def _add_cache(
        self,
        resource: Resource[T],
        summarize: Callable[[T], Row | None],
        namespace: str = "",
        labels: str = "",
    ) -> RowCache[T]:
        cache = RowCache(self.client, resource, summarize, self._notify, namespace, labels)
        self._caches.append(cache)
        return cache

    def _notify(self) -> None:
        for watcher in self.watchers:
            watcher.set()
