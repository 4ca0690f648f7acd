"""Everything that the pages know of the hub. Browsers share it, so another tab costs the hub nothing."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from muster.api import addon, cluster, placement
from muster.api.builtin import SIGNING_REQUESTS
from muster.api.meta import Document, Resource, T, View
from muster.api.node import FLEET_NODES
from muster.api.operation import OPERATIONS
from muster.api.release import RELEASES
from muster.api.work import WORK_SUMMARIES
from muster.dashboard import rows
from muster.dashboard.feeds import Feed
from muster.dashboard.rows import Row
from muster.kube.client import Client
from muster.kube.errors import KubeError

Value = TypeVar("Value")
MAX_REMEMBERED = 16
_SELF = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", Document, False)


class Store:
    """With a `namespace`, releases and placements are those of that namespace alone."""

    def __init__(self, client: Client, namespace: str = "") -> None:
        self.client, self.namespace, self.user = client, namespace, ""
        self.watchers: set[asyncio.Event] = set()  # Each is set at every change.
        self._feeds: list[Feed[Any]] = []
        self._remembered: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()
        self._works: tuple[tuple[int, int], list[Row]] = ((0, 0), [])
        self.clusters = self._feed(cluster.CLUSTERS, rows.cluster_row)
        self.requests = self._feed(SIGNING_REQUESTS, rows.request_row, labels=cluster.CLUSTER_LABEL)
        self.releases = self._feed(RELEASES, rows.release_row, namespace)
        self.works = self._feed(WORK_SUMMARIES, rows.work_row)
        self.addons = self._feed(addon.ADDONS, rows.addon_row)
        self.offered = self._feed(addon.MANAGEMENT_ADDONS, rows.whole)
        self.placements = self._feed(placement.PLACEMENTS, rows.placement_row, namespace)
        self.nodes = self._feed(FLEET_NODES, rows.node_row)
        self.operations = self._feed(OPERATIONS, rows.operation_row)
        # What the scheduler reads, to explain a placement.
        self.sets = self._feed(cluster.SETS, rows.whole)
        self.bindings = self._feed(cluster.SET_BINDINGS, rows.whole, namespace)
        self.decisions = self._feed(placement.DECISIONS, rows.whole, namespace)
        self.scores = self._feed(placement.SCORES, rows.whole)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for feed in self._feeds:
                tasks.create_task(feed.run())
            with suppress(KubeError):
                review = await self.client.create(_SELF, {})
                self.user = review.json().get("status", {}).get("userInfo", {}).get("username", "")
                self._notify()

    def outage(self) -> str:
        """Why what is shown may be out of date."""
        return next((str(feed.error) for feed in self._feeds if feed.error and not feed.refused), "")

    def work_rows(self) -> list[Row]:
        """A work whose agent is away is Unknown, whatever it last said."""
        stamp = self.works.generation, self.clusters.generation
        if stamp != self._works[0]:
            away = {
                name: f"Its cluster is {row.state.lower()}"
                for name, row in self.clusters.rows.items()
                if row.state in ("Unreachable", "Unavailable", "Denied")
            }
            current = [
                replace(row, state="Unknown", note=f"{away[row.namespace]}; it was last {row.state.lower()}")
                if row.namespace in away
                else row
                for row in self.works.rows.values()
            ]
            self._works = stamp, current
        return self._works[1]

    async def fetch(self, resource: Resource[View], row: Row) -> View | None:
        """The whole object, which is read again only when its row has changed."""
        return await self.remember(
            (resource, row.key), row.version, lambda: self.client.find(resource, row.name, row.namespace)
        )

    async def remember(self, key: Hashable, stamp: Hashable, make: Callable[[], Awaitable[Value]]) -> Value:
        """What `make` returned for this key, for as long as the stamp stays the same."""
        known = self._remembered.get(key)
        value: Value = known[1] if known and known[0] == stamp else await make()
        self._remembered[key] = stamp, value
        self._remembered.move_to_end(key)
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.popitem(last=False)
        return value

    def _feed(
        self,
        resource: Resource[T],
        summarize: Callable[[T], Row | None],
        namespace: str = "",
        labels: str = "",
    ) -> Feed[T]:
        feed = Feed(self.client, resource, summarize, self._notify, namespace, labels)
        self._feeds.append(feed)
        return feed

    def _notify(self) -> None:
        for watcher in self.watchers:
            watcher.set()
