"""Takes a backup of a hub, and puts it in a store."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from muster import __version__
from muster.api.backup_store import BackupStore
from muster.api.times import timestamp
from muster.backups import collect, transfer
from muster.backups.bucket import Bucket
from muster.backups.records import BackupRecord
from muster.errors import MusterError
from muster.kube.client import Client

ARCHIVE = "hub.backup"


def series_of(store: BackupStore) -> str:
    """A restored hub gets a series of its own, so that a trial restore never expires the real hub's backups."""
    return f"hub/{store.metadata.uid[:8]}"


def by_name(include: Sequence[Path]) -> dict[str, Path]:
    """A path that is missing, or whose name is taken, must not be left out unnoticed."""
    named: dict[str, Path] = {}
    for path in (Path(os.path.abspath(path)) for path in include):  # noqa: PTH100 (a link keeps its name)
        path.stat()
        if path.name == ARCHIVE or named.setdefault(path.name, path) != path:
            raise MusterError(f"cannot include {path}: something else in the backup has the name {path.name}")
    return named


async def store_hub(
    hub: Client, store: BackupStore, bucket: Bucket, name: str, include: Sequence[Path], *, scheduled: bool
) -> str:
    """Returns its path in the store, once it has been read back. `include` are files and folders to add."""
    files = transfer.files_under(by_name(include))
    record = BackupRecord(name, timestamp(), hub.server, __version__, scheduled)
    path, access = await bucket.for_writing(series_of(store), record)
    with tempfile.TemporaryDirectory() as folder:
        await collect.backup(hub, Path(folder, ARCHIVE))
        await asyncio.to_thread(transfer.send, access, files | {ARCHIVE: Path(folder, ARCHIVE)})
    return path
