"""`muster store backups` and `download`."""

from pathlib import Path
from typing import TYPE_CHECKING

from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import Table, note, say
from muster.cli.store.flags import BucketOptions
from muster.errors import MusterError, UsageError
from muster.text import counted

if TYPE_CHECKING:
    from muster.backups.bucket import Bucket


def register(verbs: Commands) -> None:
    command(
        verbs,
        "backups",
        backups,
        "muster store backups offsite\nmuster store backups s3://backups/muster --key offsite.key",
    )
    example = (
        "muster store download s3://backups/muster hub/1f0c22ab/nightly.4be1c0 --key offsite.key -o restored"
    )
    command(verbs, "download", download, example)


class ContentsOptions(BucketOptions):
    store: str = option(type=text, metavar="STORE", help="a store's name; or its URL, which needs no hub")
    key: Path | None = option("--key", type=path, metavar="FILE", help="with a URL: the store's key")


async def backups(options: ContentsOptions) -> None:
    """List the backups in a store, of hubs and of clusters."""
    found, unreadable = await (await _bucket(options)).backups()
    if unreadable and not found:
        raise MusterError(f"this key opens none of the {counted(len(unreadable), 'backup')} there")
    rows = [
        [backup.path, backup.record.time[:19] + "Z", backup.record.source, f"{backup.size / 2**20:.1f}Mi"]
        for backup in found
    ]
    if rows:
        Table().print([["BACKUP", "TIME", "OF", "SIZE"], *rows])
    else:
        note("It has no backups.")
    for name in unreadable:
        note(f"{name} has another key, or its record is damaged.")


class DownloadOptions(ContentsOptions):
    backup: str = option(type=text, metavar="BACKUP", help="from `muster store backups`")
    output: Path = option("-o", "--output", type=path, required=True, metavar="FOLDER", help="a new folder")


async def download(options: DownloadOptions) -> None:
    """Download a backup, verify it and decrypt it.

    A hub's has hub.backup, for `muster restore`. A cluster's has etcd's snapshot and the PKI.
    """
    from muster.admin.backup import stores

    bucket = await _bucket(options)
    await stores.download(bucket, await stores.find_backup(bucket, options.backup), options.output)
    names = ", ".join(sorted(entry.name for entry in options.output.iterdir()))
    say(f"Wrote {names} to {options.output}. They hold Secrets and keys, unencrypted.")


async def _bucket(options: ContentsOptions) -> "Bucket":
    import os

    import msgspec

    from muster.admin.backup import stores
    from muster.api.backup_store import BackupStoreSpec
    from muster.backups.bucket import Bucket, read_key
    from muster.backups.lookup import open_store
    from muster.cli.connect import hub_client

    if "://" not in options.store:
        if options.key or options.given_spec(""):
            raise UsageError(
                "--key, --endpoint, --region and --ca go with a URL, and not with a store's name"
            )
        async with hub_client(options) as hub:
            return await open_store(hub, (await stores.get_store(hub, options.store)).name)
    if options.key is None:
        raise UsageError("with a URL, name the store's key with --key")
    credentials = stores.credentials_from(os.environ, read_key(options.key.read_bytes(), str(options.key)))
    return Bucket(msgspec.convert(options.given_spec(options.store), BackupStoreSpec), credentials)
