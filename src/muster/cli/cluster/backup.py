"""`muster cluster backup`."""

from typing import TYPE_CHECKING

from muster.cli.cluster.flags import ChangeOptions
from muster.cli.options import Commands, command, count, option, text
from muster.cli.output import Table, note
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.kubeadm import Backup


def register(verbs: Commands) -> None:
    examples = """
        muster cluster backup edge --name before-move
        muster cluster backup edge --every 6h --keep 28 --store offsite
        muster cluster backup edge --list
    """
    command(verbs, "backup", backup, examples)


class BackupOptions(ChangeOptions):
    backup: str | None = option(
        "--name", exclusive="action", type=text, help="the backup's name (default: from the time)"
    )
    list_backups: bool = option("--list", exclusive="action", action="store_true", help="list the backups")
    delete: str | None = option(
        "--delete", exclusive="action", type=text, metavar="BACKUP", help="delete that backup"
    )
    every: str | None = option(
        "--every",
        exclusive="action",
        type=text,
        metavar="TIME",
        help="take one this often from now on, or `never`",
    )
    keep: int | None = option(
        "--keep", type=count, metavar="N", help="with --every: how many to keep (default: 7)"
    )
    store: str | None = option(
        "--store", type=text, metavar="NAME", help="put backups in this store from now on, or `none`"
    )


async def backup(options: BackupOptions) -> None:
    """Take a snapshot of a cluster's etcd on each control-plane node, or schedule, list or delete them."""
    import time

    from muster import clock
    from muster.cli.cluster.progress import run_change, run_request

    if options.keep is not None and not options.every:
        raise UsageError("--keep goes with --every")
    if options.store and (options.backup or options.list_backups or options.delete):
        raise UsageError("--store changes the cluster's setting, and goes alone or with --every")
    if options.every or options.store:
        given = {"every": options.every, "keep": options.keep, "store": options.store}
        off = {("every", "never"), ("store", "none")}
        policy = {
            key: None if (key, value) in off else value for key, value in given.items() if value is not None
        }
        await run_change(options, lambda _: {"backup": policy})
    elif options.list_backups:
        await _list_backups(options)
    elif options.delete:
        await run_request(
            options, "delete-backup", options.delete, f"The backup {options.delete} is deleted."
        )
    else:
        name = options.backup or time.strftime("%Y%m%d-%H%M%S", time.gmtime(clock.now()))
        await run_request(options, "backup", name, f"The backup {name} is taken.")


async def _list_backups(options: BackupOptions) -> None:
    from muster.admin.clusters.kubeadm import get_cluster
    from muster.backups.cluster_backups import stored_backups, with_stored
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        cluster = await get_cluster(hub, options.name)
        try:
            cluster = with_stored(cluster, await stored_backups(hub, cluster))
        except MusterError as error:
            note(f"Its store may have other backups than these: {error}")
    if cluster.status.backups:
        Table().print(
            [["NAME", "TIME", "VERSION", "SIZE", "NODES", "STORE"], *map(_row, cluster.status.backups)]
        )
    else:
        note("It has no backups.")


def _row(backup: "Backup") -> list[str]:
    size = f"{backup.snapshots[0].size / 2**20:.1f}Mi" if backup.snapshots else "-"
    nodes = ",".join(snapshot.node for snapshot in backup.snapshots)
    return [backup.name, backup.time[:19] + "Z", backup.version, size, nodes or "-", backup.store or "-"]
