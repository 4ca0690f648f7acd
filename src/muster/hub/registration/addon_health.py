"""Sets the add-ons of an unreachable cluster to Unknown, since its agent cannot report on them."""

from msgspec.structs import replace

from muster.api.addon import ADDONS
from muster.api.cluster import AVAILABLE, CLUSTERS
from muster.api.conditions import condition, find, merged
from muster.runtime.controller import Controller, namespace_of
from muster.runtime.manager import Manager


class AddOnHealthController(Controller):
    name = "addon-health"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS), when=lambda cluster: find(cluster.status.conditions, AVAILABLE)
        )
        self._addons = self.watch(hub.informers.of(ADDONS), namespace_of)

    async def reconcile(self, key: str) -> None:
        cluster = self._clusters.get(key)
        available = find(cluster.status.conditions, AVAILABLE) if cluster else None
        if available is None or available.status != "Unknown":
            return
        unknown = condition("Available", None, available.reason, available.message)
        for addon in self._addons.by_namespace()[key]:
            conditions = merged(addon.status.conditions, unknown)
            await self._addons.update_status(addon, replace(addon.status, conditions=conditions))
