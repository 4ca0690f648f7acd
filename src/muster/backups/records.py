"""Pure: what is recorded about a stored backup, and which ones retention deletes."""

from collections.abc import Sequence

from muster.api.meta import Model, Time


class BackupRecord(Model, omit_defaults=False):
    """Stored beside a backup, encrypted with the store's key."""

    name: str
    time: Time
    source: str  # The hub's address, or the cluster's name.
    version: str  # Muster's for a hub, and Kubernetes' for a cluster.
    scheduled: bool
    key: str = ""  # The age identity that opens the backup.
    format: int = 1


class StoredBackup(Model):
    path: str  # Below the store's prefix, and without a suffix.
    size: int
    record: BackupRecord


def expired(backups: Sequence[StoredBackup], keep: int) -> list[StoredBackup]:
    """The scheduled backups of one series beyond the newest `keep`. One that was stored twice counts once."""
    scheduled = sorted(
        (backup for backup in backups if backup.record.scheduled), key=lambda backup: backup.record.time
    )
    kept = list(dict.fromkeys(backup.record.name for backup in reversed(scheduled)))[: max(keep, 1)]
    return [backup for backup in scheduled if backup.record.name not in kept]
