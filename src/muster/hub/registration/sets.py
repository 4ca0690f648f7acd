"""Maintains the two built-in cluster sets, and every set's ClusterSetEmpty condition. Watches sets and clusters."""

from muster.api.cluster import (
    BUILT_IN_SETS,
    CLUSTERS,
    GROUP,
    SET_EMPTY,
    SETS,
    ManagedCluster,
    ManagedClusterSet,
    SetStatus,
)
from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.reasons import cluster as reasons
from muster.kube.patch import difference
from muster.kube.selectors import SelectorError, set_matcher
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

AUTO_UPDATE_ANNOTATION = f"{GROUP}/autoupdate"
RECOUNT_DELAY_SECONDS = 0.5  # Batches the status writes while many clusters join.


class ClusterSetController(Controller):
    name = "sets"
    workers = 4

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._sets = self.watch(hub.informers.of(SETS))
        self._clusters = self.needs(hub.informers.of(CLUSTERS))
        self._clusters.listen(self._cluster_changed)
        for name in BUILT_IN_SETS:
            self.queue.add(name)

    async def reconcile(self, key: str) -> None:
        cluster_set = self._sets.get(key)
        if key in BUILT_IN_SETS:
            cluster_set = await self._ensure_built_in(key, cluster_set)
        if cluster_set is not None and not cluster_set.deleting:
            conditions = merged(cluster_set.status.conditions, self._empty_condition(cluster_set))
            await self._sets.update_status(cluster_set, SetStatus(conditions))

    async def _ensure_built_in(self, name: str, live: ManagedClusterSet | None) -> ManagedClusterSet:
        if live is None:
            return await self._sets.create(SETS.body(name, spec={"clusterSelector": BUILT_IN_SETS[name]}))
        patch = difference(live.spec.cluster_selector, BUILT_IN_SETS[name])
        if not patch or live.metadata.annotations.get(AUTO_UPDATE_ANNOTATION) == "false":
            return live
        return await self._sets.update(live, {"spec": {"clusterSelector": patch}})

    def _empty_condition(self, cluster_set: ManagedClusterSet) -> Condition:
        try:
            matches = set_matcher(cluster_set)
        except SelectorError as error:
            return condition(SET_EMPTY, None, reasons.INVALID_SELECTOR, str(error))
        if count := sum(matches(cluster.metadata.labels) for cluster in self._clusters):
            return condition(SET_EMPTY, False, reasons.CLUSTERS_SELECTED, f"{count} ManagedClusters selected")
        return condition(SET_EMPTY, True, reasons.NO_CLUSTER_MATCHED, "No ManagedCluster selected")

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if old is None or new is None or old.metadata.labels != new.metadata.labels:
            for cluster_set in self._sets:
                self.queue.add_after(cluster_set.name, RECOUNT_DELAY_SECONDS)
