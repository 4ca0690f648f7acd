"""Takes a backup of a hub, and puts it in a store."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from muster import __version__
from muster.api.backup_store import BackupStore
from muster.api.times import timestamp
from muster.backups import collect, transfer
from muster.backups.bucket import Bucket
from muster.backups.records import BackupRecord
from muster.kube.client import Client

ARCHIVE = "hub.backup"


def series_of(store: BackupStore) -> str:
    """A restored hub gets a series of its own, so that a trial restore never expires the real hub's backups."""
    return f"hub/{store.metadata.uid[:8]}"


async def store_hub(
    hub: Client, store: BackupStore, bucket: Bucket, name: str, include: Sequence[Path], *, scheduled: bool
) -> str:
    """Returns its path in the store, once it has been read back. `include` are files and folders to add."""
    record = BackupRecord(name, timestamp(), hub.server, __version__, scheduled)
    path, access = await bucket.for_writing(series_of(store), record)
    for included in include:
        included.stat()  # One that is missing must not be left out unnoticed.
    files = {name: file for included in include for name, file in transfer.files_under(included).items()}
    with tempfile.TemporaryDirectory() as folder:
        await collect.backup(hub, Path(folder, ARCHIVE))
        await asyncio.to_thread(transfer.send, access, files | {ARCHIVE: Path(folder, ARCHIVE)})
    return path
