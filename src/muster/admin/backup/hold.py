"""Keeps every replica of the hub from acting during a restore, by holding its leases.

The hold does not run out. If the restore is killed, the hub stays off a fleet that is only half there.
"""

from collections.abc import Callable
from contextlib import suppress

from muster import clock
from muster.admin.ocm import live_locks
from muster.api import cluster_manager
from muster.api.builtin import LEASES, Lease
from muster.api.cluster import HUB_NAMESPACE
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.hub.service import GROUPS
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.leader import Timing
from muster.runtime.tasks import map_concurrently

LEASE_PREFIX = "muster-hub-"
_HOLDER = "muster-restore/"
_FOREVER = 2**31 - 1
# A leader goes on writing until this long after its last renewal, and its last requests then need time to land.
SETTLE_SECONDS = Timing().deadline + 2


async def hub_leases(hub: Client) -> list[Lease]:
    return [each for each in await hub.list(LEASES, HUB_NAMESPACE) if each.name.startswith(LEASE_PREFIX)]


async def unfinished(hub: Client) -> str:
    """The mark of the restore that holds the hub, if one does."""
    holders = (each.spec.holder_identity for each in await hub_leases(hub))
    return next((each.removeprefix(_HOLDER) for each in holders if each.startswith(_HOLDER)), "")


async def refuse_ocm(hub: Client) -> None:
    """OCM's controllers pay no heed to our leases."""
    if live := await live_locks(hub, cluster_manager.NAMESPACE, clock.now()):
        raise MusterError(f"OCM's hub is running here (it holds the Lease {live[0]}); stop it first")


async def take(hub: Client, mark: str, progress: Callable[[str], None]) -> None:
    """Returns once no replica can be writing."""

    async def seize(name: str) -> bool:
        spec = {
            "holderIdentity": _HOLDER + mark,
            "leaseDurationSeconds": _FOREVER,
            "renewTime": timestamp(micro=True),
        }
        while True:
            with suppress(Conflict):
                lease = await hub.find(LEASES, name, HUB_NAMESPACE)
                if lease is None:
                    await hub.create(LEASES, LEASES.body(name, HUB_NAMESPACE, spec=spec))
                    return False
                await hub.update(LEASES, lease, {"spec": spec})
                return bool(lease.spec.holder_identity)

    names = {LEASE_PREFIX + group for group in GROUPS} | {lease.name for lease in await hub_leases(hub)}
    if any(await map_concurrently(seize, sorted(names))):
        progress(f"Pausing the hub; that takes {SETTLE_SECONDS:g} s")
        await clock.sleep(SETTLE_SECONDS)


async def release(hub: Client) -> None:
    for lease in reversed(await hub_leases(hub)):
        if lease.spec.holder_identity.startswith(_HOLDER):
            await hub.update(LEASES, lease, {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}})
