"""`muster cluster delete`."""

from muster.cli.cluster.flags import ChangeOptions
from muster.cli.common_flags import yes_option
from muster.cli.options import Commands, command, option
from muster.cli.output import confirm, note, say
from muster.text import counted


def register(verbs: Commands) -> None:
    command(verbs, "delete", delete, "muster cluster delete edge")


class DeleteOptions(ChangeOptions):
    force: bool = option(
        "--force", exclusive="mode", action="store_true", help="skip nodes that are down, or cannot be reset"
    )
    orphan: bool = option(
        "--orphan",
        exclusive="mode",
        action="store_true",
        help="only stop maintaining it: it keeps running, and stays on the hub",
    )
    yes: bool = yes_option()


async def delete(options: DeleteOptions) -> None:
    """Wipe a cluster from its nodes, with all that runs on it, and remove it from the hub.

    The nodes stay enrolled, and backups stay on them.
    """
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client

    mode = "force" if options.force else "orphan" if options.orphan else "wipe"
    async with hub_client(options) as hub:
        cluster = await kubeadm.get_cluster(hub, options.name)
        if not (options.yes or options.dry_run or options.orphan):
            nodes = counted(len(cluster.status.built.members), "node")
            confirm(f"This wipes {cluster.name} and all its data from {nodes}.")
        change = await kubeadm.delete(hub, cluster, mode, dry_run=options.dry_run)
        if progress.report_unless_waiting(change, options):
            await progress.await_deletion(hub, change.cluster, options.timeout)
            say(f"{cluster.name} is " + ("orphaned, and keeps running." if options.orphan else "deleted."))
            if options.force:
                note(f"On a node that was down or failed, clean up with `muster node reset {cluster.name}`.")
            if cluster.spec.backup.store:
                note(f"Its backups in the store {cluster.spec.backup.store} stay.")
            if cluster.status.backups:
                note(f"Its backups stay on the control-plane nodes, under {cluster.spec.backup.directory}.")
