"""Finds a built cluster's backups in its store, which may have some that the cluster's status does not list."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.api.kubeadm import Backup, KubeadmCluster, RequestType
from muster.backups.lookup import open_store
from muster.backups.records import StoredBackup
from muster.errors import MusterError
from muster.kube.client import Client


def series_of(cluster: KubeadmCluster) -> str:
    return f"clusters/{cluster.name}-{cluster.id[:8]}"


async def stored_backups(hub: Client, cluster: KubeadmCluster) -> list[StoredBackup]:
    if not cluster.spec.backup.store:
        return []
    return (await (await open_store(hub, cluster.spec.backup.store)).backups(series_of(cluster)))[0]


def with_stored(cluster: KubeadmCluster, stored: Sequence[StoredBackup]) -> KubeadmCluster:
    """For planning and printing: its backups are marked by what the store really has."""
    backups = {backup.name: replace(backup, store="") for backup in cluster.status.backups}
    for record in (backup.record for backup in stored):
        known = backups.get(record.name) or Backup(record.name, record.time, record.version, [])
        backups[record.name] = replace(known, store=cluster.spec.backup.store)
    ordered = sorted(backups.values(), key=lambda backup: backup.time)
    return replace(cluster, status=replace(cluster.status, backups=ordered))


async def as_requests_see_it(
    hub: Client, cluster: KubeadmCluster, type: RequestType, subject: str
) -> KubeadmCluster:
    """A store that does not answer is an error, except for a restore of a backup that the nodes have too."""
    if type not in ("backup", "delete-backup", "restore", "recover"):
        return cluster
    try:
        return with_stored(cluster, await stored_backups(hub, cluster))
    except MusterError:
        if type == "restore" and any(backup.name == subject for backup in cluster.status.backups):
            return with_stored(cluster, [])
        raise
