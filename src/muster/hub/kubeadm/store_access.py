"""What an operation on a cluster needs of its BackupStore: access to one backup before, and retention after."""

from typing import TYPE_CHECKING

import msgspec

from muster.api.kubeadm import KubeadmCluster, transfer_secret
from muster.api.times import timestamp
from muster.backups.cluster_backups import series_of
from muster.backups.lookup import open_store
from muster.backups.records import BackupRecord, StoredBackup
from muster.errors import MusterError
from muster.hub.kubeadm import credentials
from muster.kube.client import Client
from muster.kubeadm.plan import TRANSFER, OperationIntent
from muster.runtime import logs

if TYPE_CHECKING:
    from muster.backups.bucket import Bucket


async def prepare(client: Client, cluster: KubeadmCluster, intent: OperationIntent) -> None:
    if intent.type == "DeleteBackup" and cluster.spec.backup.store:
        bucket = await open_store(client, cluster.spec.backup.store)
        for stored in await _copies(bucket, cluster, intent.prune):
            await bucket.delete(stored)
    if not intent.store:
        return
    bucket = await open_store(client, intent.store)
    if intent.type in ("Backup", "Upload"):
        record = BackupRecord(
            intent.backup, timestamp(), cluster.name, intent.version, intent.request is None
        )
        for known in cluster.status.backups:
            if known.name == intent.backup:
                record = BackupRecord(known.name, known.time, cluster.name, known.version, known.scheduled)
        _, transfer = await bucket.for_writing(series_of(cluster), record)
    else:
        if not (copies := await _copies(bucket, cluster, [intent.backup])):
            raise MusterError(f"the store no longer has {intent.backup}")
        transfer = await bucket.for_reading(copies[-1])
    await credentials.store(
        client, cluster, transfer_secret(cluster.name), {TRANSFER: msgspec.json.encode(transfer)}
    )


async def finish(
    client: Client, cluster: KubeadmCluster, intent: OperationIntent, *, succeeded: bool
) -> None:
    """After a failure the access stays, so that the operation can be retried."""
    if not (intent.store and succeeded):
        return
    await credentials.delete_secrets(client, cluster, transfer_secret(cluster.name))
    if intent.type in ("Backup", "Upload") and intent.store == cluster.spec.backup.store:
        try:
            await (await open_store(client, intent.store)).apply_retention(
                series_of(cluster), cluster.spec.backup.keep
            )
        except MusterError as error:
            logs.failure(
                "cannot delete old backups; the next backup tries again", error, cluster=cluster.name
            )


async def _copies(bucket: "Bucket", cluster: KubeadmCluster, names: list[str]) -> list[StoredBackup]:
    found, _ = await bucket.backups(series_of(cluster))
    return [stored for stored in found if stored.record.name in names]
