"""Backs the hub up to each BackupStore on its schedule, and exports the state of all backups as metrics."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from muster import clock
from muster.api.backup_store import BACKED_UP, BACKUP_STORES, NEVER, BackupStore
from muster.api.conditions import condition, find, merged
from muster.api.kubeadm import KUBEADM_CLUSTERS, KubeadmCluster
from muster.api.meta import Condition
from muster.api.reasons import kubeadm as reasons
from muster.api.times import timestamp, unix_time
from muster.backups.lookup import open_store
from muster.errors import MusterError
from muster.hub.pacing import MAX_TIMER_SECONDS
from muster.hub.settings import HubSettings
from muster.kube.errors import Conflict, Forbidden
from muster.kubeadm.backup_schedule import backup_period, overdue_time, scheduled_name
from muster.runtime import metrics
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

RETRY_SECONDS = 300


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [HubBackupController(hub, settings)]


class HubBackupController(Controller):
    name = "backups"
    workers = 2
    timeout = 3600

    def __init__(self, hub: Manager, settings: HubSettings) -> None:
        super().__init__()
        self._client, self._include = hub.client, settings.backup_include
        self._stores = self.watch(
            hub.informers.of(BACKUP_STORES),
            when=lambda store: (store.metadata.generation, store.metadata.annotations),
        )
        self._stores.listen(_export_store)
        hub.informers.of(KUBEADM_CLUSTERS).listen(_export_cluster)

    async def run(self) -> None:
        try:
            await super().run()
        finally:  # The next leader reports them.
            metrics.BACKUP_OK.clear()
            metrics.BACKUP_TIME.clear()

    async def reconcile(self, key: str) -> float | None:
        store = self._stores.get(key)
        if store is None or store.deleting:
            return None
        if store.spec.hub.every == NEVER:
            await self._stores.update_status(store, replace(store.status, conditions=[]))
            return None
        try:
            return await self._back_up_if_due(store, backup_period(store.spec.hub.every))
        except Conflict:
            raise
        except Forbidden as error:
            await self._report(key, False, reasons.FAILED, f"{error}; `muster store add` grants that")
            raise
        except (MusterError, OSError) as error:
            await self._report(key, False, reasons.FAILED, str(error))
            return RETRY_SECONDS

    async def _back_up_if_due(self, store: BackupStore, period: float) -> float:
        from muster.backups.hub_backup import series_of, store_hub  # A hub without a store stays smaller.

        last, state = store.status.last_backup_time, find(store.status.conditions, BACKED_UP)
        has_failed = state is not None and state.status == "False"
        if last and state and not has_failed and (left := unix_time(last) + period - clock.now()) > 0:
            return min(left, MAX_TIMER_SECONDS)
        if last and not has_failed and clock.now() > overdue_time(unix_time(last), period):
            await self._report(store.key, False, reasons.OVERDUE, f"the newest backup is from {last}")
        bucket, now = await open_store(self._client, store.name), clock.now()
        # After a failure of retention alone, more backups would only fill the store.
        if (
            not last
            or now >= unix_time(last) + period
            or not store.status.last_backup.startswith(series_of(store))
        ):
            path = await store_hub(
                self._client, store, bucket, scheduled_name(now), self._include, scheduled=True
            )
            status = {"lastBackup": path, "lastBackupTime": timestamp(now)}
            self._stores.observe(
                await self._client.patch(
                    BACKUP_STORES, store.name, "", {"status": status}, subresource="status"
                )
            )
        await bucket.apply_retention(series_of(store), store.spec.hub.keep)
        await self._report(store.key, True, reasons.SUCCEEDED, "The newest backup has been read back")
        return 0

    async def _report(self, key: str, is_ok: bool, reason: str, message: str) -> None:
        if store := self._stores.get(key):
            state = condition(BACKED_UP, is_ok, reason, message, store.metadata.generation)
            await self._stores.update_status(
                store, replace(store.status, conditions=merged(store.status.conditions, state))
            )


def _export_store(old: BackupStore | None, new: BackupStore | None) -> None:
    if new:
        _export("hub", new.name, new.status.conditions, new.status.last_backup_time)
    elif old:
        _export("hub", old.name, [], None)


def _export_cluster(old: KubeadmCluster | None, new: KubeadmCluster | None) -> None:
    if new:
        _export("cluster", new.name, new.status.conditions, new.last_backup_time)
    elif old:
        _export("cluster", old.name, [], None)


def _export(kind: str, name: str, conditions: Sequence[Condition], last: str | None) -> None:
    for gauge in (metrics.BACKUP_OK, metrics.BACKUP_TIME):
        with suppress(KeyError):
            gauge.remove(kind, name)
    if state := find(conditions, BACKED_UP):
        metrics.BACKUP_OK.labels(kind, name).set(state.status == "True")
    if last:
        metrics.BACKUP_TIME.labels(kind, name).set(unix_time(last))
