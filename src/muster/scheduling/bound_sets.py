"""Tells which clusters a namespace may deliver to: the members of the sets that are bound to it at this moment."""

from collections.abc import Iterable
from contextlib import suppress

from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedCluster, ManagedClusterSet
from muster.kube.client import Client
from muster.kube.selectors import Matcher, SelectorError, set_matcher
from muster.runtime.cache import Cache
from muster.runtime.manager import Manager
from muster.scheduling.fleet import bound_sets


class BoundSets:
    def __init__(self, hub: Manager) -> None:
        self.clusters, self.sets = hub.informers.of(CLUSTERS), hub.informers.of(SETS)
        self.bindings = hub.informers.of(SET_BINDINGS)
        self._by_namespace = self.bindings.by_namespace()
        self._matchers: dict[str, list[Matcher]] = {}  # By namespace.
        self.bindings.listen(lambda *_: self._matchers.clear())
        self.sets.listen(lambda *_: self._matchers.clear())

    def contain(self, namespace: str, cluster: ManagedCluster) -> bool:
        labels = cluster.metadata.labels
        return any(matches(labels) for matches in self._matchers_of(namespace))

    def outside(self, namespace: str, names: Iterable[str]) -> frozenset[str]:
        """Those of the clusters that exist, and are in none of the namespace's sets."""
        clusters = list(filter(None, map(self.clusters.get, names)))
        for matches in self._matchers_of(namespace):
            clusters = [cluster for cluster in clusters if not matches(cluster.metadata.labels)]
        return frozenset(cluster.name for cluster in clusters)

    def _matchers_of(self, namespace: str) -> list[Matcher]:
        if namespace not in self._matchers:
            matchers = self._matchers[namespace] = []
            for cluster_set in bound_sets(self._by_namespace[namespace], self.sets):
                with suppress(SelectorError):  # Nobody can tell its members, so it grants nothing.
                    matchers.append(set_matcher(cluster_set))
        return self._matchers[namespace]


async def is_bound_on_server(client: Client, namespace: str, cluster: ManagedCluster) -> bool:
    """`BoundSets.contain` without its caches, for a deletion to rely on."""
    sets = Cache[ManagedClusterSet]()
    for cluster_set in await client.list(SETS):
        sets.store(cluster_set.key, cluster_set)
    for cluster_set in bound_sets(await client.list(SET_BINDINGS, namespace), sets):
        with suppress(SelectorError):
            if set_matcher(cluster_set)(cluster.metadata.labels):
                return True
    return False
