"""Sets a cluster's condition TunnelConnected to False when no replica has its tunnel. An agent that is gone cannot.

Watches clusters, and the tunnels of all replicas. The agent writes every other state of the condition.
"""

from collections.abc import Callable

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import CLUSTERS
from muster.api.conditions import is_true, merged
from muster.api.gateway import TUNNEL_CONNECTED, TUNNEL_LOST
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

GRACE_SECONDS = 5  # For the agent to connect again.
START_SECONDS = 45  # An agent that has waited for this replica retries within that.


class TunnelStatus(Controller):
    name = "tunnel-status"

    def __init__(self, hub: Manager, has_tunnel: Callable[[str], object]) -> None:
        super().__init__()
        self._has_tunnel, self._started = has_tunnel, clock.monotonic()
        self._missed: dict[str, float] = {}  # By cluster: when to report that.
        self._seen: set[str] = set()
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS), when=lambda x: is_true(x.status.conditions, TUNNEL_CONNECTED)
        )

    async def reconcile(self, key: str) -> float | None:
        cluster, now = self._clusters.get(key), clock.monotonic()
        if self._has_tunnel(key):
            self._seen.add(key)
        if (
            cluster is None
            or self._has_tunnel(key)
            or not is_true(cluster.status.conditions, TUNNEL_CONNECTED)
        ):
            self._missed.pop(key, None)
            return None
        due = self._missed.setdefault(
            key, max(now + GRACE_SECONDS, 0 if key in self._seen else self._started + START_SECONDS)
        )
        if due > now:
            return due - now
        await self._clusters.update_status(
            cluster, replace(cluster.status, conditions=merged(cluster.status.conditions, TUNNEL_LOST))
        )
        self._missed.pop(key, None)
        return None
