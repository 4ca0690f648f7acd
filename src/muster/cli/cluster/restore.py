"""`muster cluster restore`."""

from muster.cli.cluster.flags import ChangeOptions, yes_option
from muster.cli.options import Commands, command, option, text
from muster.cli.output import confirm


def register(verbs: Commands) -> None:
    command(verbs, "restore", restore, "muster cluster restore edge before-move")


class RestoreOptions(ChangeOptions):
    backup: str = option(type=text, metavar="BACKUP", help="from `muster cluster backup --list`")
    yes: bool = yes_option()


async def restore(options: RestoreOptions) -> None:
    """Restore a cluster's etcd from a backup.

    The snapshot is verified, and every control-plane node must answer, before anything is stopped.
    """
    from muster.cli.cluster.progress import run_request

    if not options.yes and not options.dry_run:
        confirm(
            f"This stops {options.name}'s API for a while, and undoes every change since {options.backup}."
        )
    await run_request(options, "restore", options.backup, f"{options.name} is restored, and healthy.")
