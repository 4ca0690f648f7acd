"""Maintains the Bound condition of each ManagedClusterSetBinding. Watches bindings and sets."""

from muster.api.cluster import SET_BINDINGS, SET_BOUND, SETS, SetStatus
from muster.api.conditions import condition, merged
from muster.api.reasons import cluster as reasons
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


class SetBindingController(Controller):
    name = "bindings"
    workers = 4

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._bindings = self.watch(hub.informers.of(SET_BINDINGS))
        by_set = self._bindings.index("spec.clusterSet", lambda binding: [binding.spec.cluster_set])
        self._sets = self.watch(
            hub.informers.of(SETS),
            lambda cluster_set: [binding.key for binding in by_set[cluster_set.name]],
            when=lambda _: None,  # Only creation and deletion matter.
        )

    async def reconcile(self, key: str) -> None:
        if binding := self._bindings.get(key):
            exists = self._sets.get(binding.spec.cluster_set) is not None
            bound = condition(SET_BOUND, exists, reasons.SET_BOUND if exists else reasons.SET_NOT_FOUND, "")
            await self._bindings.update_status(binding, SetStatus(merged(binding.status.conditions, bound)))
