"""Repairs drift from the saved copies of the works, while the hub has not answered since the agent started.

It applies only what the agent had applied last, and prunes and reports nothing. Watches the works' objects and
AppliedManifestWorks.
"""

from collections.abc import Callable

from muster import clock
from muster.agent.work.applied_work import AppliedWorks, applied_version, inventory_of, last_applied_of
from muster.agent.work.ownership import Anchor
from muster.agent.work.resolver import ManifestResolver
from muster.agent.work.results import live_inventory, runs_of
from muster.agent.work.saved_works import Copies
from muster.agent.work.status import is_paused
from muster.agent.work.tracker import ObjectTracker
from muster.agent.work.work_applier import WorkApplier
from muster.agent.work.work_cache import WorkCache
from muster.api.work import hub_hash
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.denials import DENIAL_SECONDS
from muster.runtime.manager import Manager
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import race
from muster.works.sealing import PrivateKeys

AWAY_SECONDS = 10  # A hub that is only slow may have paused or changed a work meanwhile.


class OfflineRepair(Controller):
    name = "offline-repair"
    timeout = 7200

    def __init__(
        self, works: WorkCache, cluster: Manager, applied_works: AppliedWorks, keys: PrivateKeys
    ) -> None:
        super().__init__()
        self.tracker, self._resolver = (
            ObjectTracker(cluster.client),
            ManifestResolver(Discovery(cluster.client), keys),
        )
        self._works, self._applied_works, self._anchor = works, applied_works, Anchor(cluster.client)
        self._by_name = works.index("name", lambda work: [work.name])
        self._appliers: dict[str, WorkApplier] = {}
        self.watch(applied_works.informer, applied_works.work_names)
        self.tracker.listeners[""] = self.queue.add

    async def reconcile(self, key: str) -> float | None:
        record, saved = self._applied_works.get(key), next(iter(self._by_name[key]), None)
        if saved is None or record is None or record.deleting or is_paused(saved) or is_paused(record):
            self.tracker.keep_only(key)
            return None
        work = await self._works.read(saved)
        if last_applied_of(record) != applied_version(work):
            return None
        if key not in self._appliers:
            self._appliers[key] = WorkApplier(work, self._works, self._resolver, self.tracker, self._anchor)
        (applier := self._appliers[key]).begin_reconcile(work)
        results = await applier.apply(work, await self._resolver.resolve(work), record, is_new=False)
        await self._applied_works.save(
            record, inventory_of(record) | live_inventory(results), runs_of(results)
        )
        self.tracker.keep_only(key, applier.tracked)
        return None if applier.requeue_at is None else applier.requeue_at - clock.monotonic()


async def run(
    hub: Client,
    cluster: Client,
    copies: Copies,
    agent_id: str,
    keys: PrivateKeys,
    is_away: Callable[[], bool],
) -> None:
    """Runs until it is cancelled, which is when the hub has admitted the agent."""

    async def until(*, away: bool, seconds: float) -> None:
        since = clock.monotonic()
        while is_away() != away or clock.monotonic() - since < seconds:
            since = since if is_away() == away else clock.monotonic()
            await clock.sleep(1)

    async def forget_when_refused() -> None:
        """The cluster may have been removed. That must still hold when the hub is away next."""
        while True:
            await until(away=False, seconds=DENIAL_SECONDS)
            await retry_until_ready(copies.clear)
            await until(away=True, seconds=0)

    async def repair_while_away() -> None:
        while True:
            await until(away=True, seconds=AWAY_SECONDS)
            works, manager = WorkCache(hub, "", copies.piece), Manager(cluster)
            for work in await retry_until_ready(copies.works):
                works.store(work.key, work)
            works.synced.set()
            repair = OfflineRepair(
                works, manager, AppliedWorks(manager, hub_hash(hub.server), agent_id), keys
            )
            logs.warning("the hub is away; repairing drift from the saved works", works=len(works))
            await race(manager.run([repair]), repair.tracker.run(), until(away=False, seconds=0))

    await race(forget_when_refused(), repair_while_away())
