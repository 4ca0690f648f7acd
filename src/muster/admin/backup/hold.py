"""Pauses every hub replica during a restore, by holding the hub's leader leases.

The hold never expires. If the restore is killed, the hub does not act on a half-restored fleet.
"""

from collections.abc import Callable
from contextlib import suppress

from muster import clock
from muster.admin.ocm import active_ocm_leases
from muster.api import cluster_manager
from muster.api.builtin import LEASES, Lease
from muster.api.cluster import HUB_NAMESPACE
from muster.api.times import timestamp
from muster.backups.collect import RESTORE_HOLDER
from muster.errors import MusterError
from muster.hub.service import GROUPS, LEASE_PREFIX
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.leader import LeaseTiming
from muster.runtime.tasks import map_concurrently

_FOREVER = 2**31 - 1
# A leader keeps writing until its deadline, and its last requests then need time to complete.
SETTLE_SECONDS = LeaseTiming().deadline + 2


async def hub_leases(hub: Client) -> list[Lease]:
    return [lease for lease in await hub.list(LEASES, HUB_NAMESPACE) if lease.name.startswith(LEASE_PREFIX)]


async def require_no_ocm(hub: Client) -> None:
    """Raises if OCM's hub is running, since its controllers ignore Muster's leases."""
    if live := await active_ocm_leases(hub, cluster_manager.NAMESPACE, clock.now()):
        raise MusterError(f"OCM's hub is running here (it holds the Lease {live[0]}); stop it first")


async def acquire(hub: Client, restore_id: str, progress: Callable[[str], None]) -> None:
    """Takes every lease, and returns once no replica can still be writing."""

    async def take_over(name: str) -> float:
        """Returns for how long its holder may still be writing."""
        spec = {
            "holderIdentity": RESTORE_HOLDER + restore_id,
            "leaseDurationSeconds": _FOREVER,
            "renewTime": timestamp(micro=True),
        }
        while True:
            with suppress(Conflict):
                lease = await hub.find(LEASES, name, HUB_NAMESPACE)
                if lease is None:
                    await hub.create(LEASES, LEASES.body(name, HUB_NAMESPACE, spec=spec))
                    return 0
                await hub.update(LEASES, lease, {"spec": spec})
                # A leader that is short of CPU has a longer lease, and a later deadline.
                extra = LeaseTiming().deadline_for(lease.spec.lease_duration_seconds) - LeaseTiming().deadline
                return SETTLE_SECONDS + extra if lease.spec.holder_identity else 0

    names = {LEASE_PREFIX + group for group in GROUPS} | {lease.name for lease in await hub_leases(hub)}
    if seconds := max(await map_concurrently(take_over, sorted(names))):
        progress(f"Pausing the hub; that takes {seconds:g} s")
        await clock.sleep(seconds)


async def release(hub: Client) -> None:
    for lease in reversed(await hub_leases(hub)):
        if lease.spec.holder_identity.startswith(RESTORE_HOLDER):
            await hub.update(LEASES, lease, {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}})
