"""Reports an add-on's health from the Lease that its agent renews. It watches the add-ons, and probes the leases."""

from msgspec.structs import replace

from muster import clock
from muster.api.addon import AVAILABLE, ManagedClusterAddOn
from muster.api.builtin import LEASES, Lease
from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.reasons import addon as reasons
from muster.api.times import unix_time
from muster.kube.client import Client
from muster.runtime.backoff import backoff
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer

PROBE_SECONDS = 30
GRACE_SECONDS = 300


def lease_condition(lease: Lease | None, key: str, now: float) -> Condition:
    if lease is None:
        return condition(AVAILABLE, None, reasons.LEASE_NOT_FOUND, f"There is no Lease {key}")
    if lease.spec.renew_time and now - unix_time(lease.spec.renew_time) <= GRACE_SECONDS:
        return condition(AVAILABLE, True, reasons.LEASE_UPDATED, f"Lease {key} is being renewed")
    message = f"Lease {key} has not been renewed for {GRACE_SECONDS} s"
    return condition(AVAILABLE, False, reasons.LEASE_UPDATE_STOPPED, message)


def _is_checked_by_lease(addon: ManagedClusterAddOn) -> bool:
    return not addon.deleting and (
        addon.status.health_check is None or addon.status.health_check.mode == "Lease"
    )


class LeaseController(Controller):
    name = "addon-leases"
    workers = 2

    def __init__(self, addons: Informer[ManagedClusterAddOn], cluster: Client) -> None:
        super().__init__()
        # Not on Available: the hub overwrites that while it finds the cluster unreachable, and the two would loop.
        self._addons = self.watch(
            addons,
            when=lambda addon: (addon.metadata.uid, _is_checked_by_lease(addon), addon.agent_namespace),
        )
        self._cluster = cluster
        self._misses: dict[str, int] = {}

    async def reconcile(self, key: str) -> float | None:
        addon, misses = self._addons.get(key), self._misses.pop(key, 0)
        if addon is None or not _is_checked_by_lease(addon):
            return None
        lease = await self._cluster.find(LEASES, addon.name, addon.agent_namespace)
        available = lease_condition(lease, f"{addon.agent_namespace}/{addon.name}", clock.now())
        await self._addons.update_status(
            addon, replace(addon.status, conditions=merged(addon.status.conditions, available))
        )
        if available.status == "True":
            return PROBE_SECONDS
        # Probe sooner at first, so that an add-on that is starting is seen quickly.
        self._misses[key] = misses + 1
        return backoff(misses + 1, 1, PROBE_SECONDS)
