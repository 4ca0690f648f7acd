"""Maintains the two built-in cluster sets, and the conditions of all sets and bindings."""

from muster.api.cluster import (
    CLUSTERS,
    GROUP,
    SET_BINDINGS,
    SETS,
    ManagedCluster,
    ManagedClusterSet,
    SetSelector,
    SetStatus,
)
from muster.api.conditions import condition, merged
from muster.api.meta import Condition, LabelSelector
from muster.kube.patch import difference
from muster.kube.selectors import SelectorError, set_matcher
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

BUILT_IN = {"default": SetSelector(), "global": SetSelector("LabelSelector", LabelSelector())}
AUTO_UPDATE = f"{GROUP}/autoupdate"
EMPTY = "ClusterSetEmpty"
RECOUNT_SECONDS = 0.5  # While many clusters join, one write serves for all that came in this time.


class Sets(Controller):
    name = "sets"
    workers = 4

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._sets = self.watch(hub.informers.of(SETS))
        self._clusters = self.needs(hub.informers.of(CLUSTERS))
        self._clusters.listen(self._cluster_changed)
        for name in BUILT_IN:
            self.queue.add(name)

    async def reconcile(self, key: str) -> None:
        cluster_set = self._sets.get(key)
        if key in BUILT_IN:
            cluster_set = await self._restore(key, cluster_set)
        if cluster_set is not None and not cluster_set.deleting:
            conditions = merged(cluster_set.status.conditions, self._emptiness(cluster_set))
            await self._sets.update_status(cluster_set, SetStatus(conditions))

    async def _restore(self, name: str, live: ManagedClusterSet | None) -> ManagedClusterSet:
        if live is None:
            return await self._sets.create(SETS.body(name, spec={"clusterSelector": BUILT_IN[name]}))
        patch = difference(live.spec.cluster_selector, BUILT_IN[name])
        if not patch or live.metadata.annotations.get(AUTO_UPDATE) == "false":
            return live
        return await self._sets.update(live, {"spec": {"clusterSelector": patch}})

    def _emptiness(self, cluster_set: ManagedClusterSet) -> Condition:
        try:
            matches = set_matcher(cluster_set)
        except SelectorError as error:
            return condition(EMPTY, None, "InvalidSelector", str(error))
        if count := sum(matches(cluster.metadata.labels) for cluster in self._clusters):
            return condition(EMPTY, False, "ClustersSelected", f"{count} ManagedClusters selected")
        return condition(EMPTY, True, "NoClusterMatched", "No ManagedCluster selected")

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if old is None or new is None or old.metadata.labels != new.metadata.labels:
            for each in self._sets:
                self.queue.add_after(each.name, RECOUNT_SECONDS)


class Bindings(Controller):
    name = "bindings"
    workers = 4

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._bindings = self.watch(hub.informers.of(SET_BINDINGS))
        by_set = self._bindings.index("spec.clusterSet", lambda binding: [binding.spec.cluster_set])
        self._sets = self.watch(
            hub.informers.of(SETS),
            lambda each: [binding.key for binding in by_set[each.name]],
            when=lambda _: None,
        )

    async def reconcile(self, key: str) -> None:
        if binding := self._bindings.get(key):
            bound = self._sets.get(binding.spec.cluster_set) is not None
            verdict = condition("Bound", bound, "ClusterSetBound" if bound else "ClusterSetNotFound", "")
            await self._bindings.update_status(binding, SetStatus(merged(binding.status.conditions, verdict)))
