"""`muster cluster restore`."""

from muster.cli.cluster.flags import ChangeOptions, nodes_option
from muster.cli.common_flags import yes_option
from muster.cli.options import Commands, command, option, text
from muster.cli.output import confirm, say


def register(verbs: Commands) -> None:
    command(
        verbs,
        "restore",
        restore,
        "muster cluster restore edge before-move\nmuster cluster restore edge before-move --control-plane n7,n8,n9",
    )


class RestoreOptions(ChangeOptions):
    backup: str = option(type=text, metavar="BACKUP", help="from `muster cluster backup --list`")
    control_plane: list[str] = nodes_option("--control-plane", "new nodes, if all of its own are lost")
    yes: bool = yes_option()


async def restore(options: RestoreOptions) -> None:
    """Restore a cluster's etcd from a backup.

    The snapshot is verified, and every control-plane node must answer, before anything is stopped.
    """
    from muster.cli.cluster.progress import recover, run_request
    from muster.cli.connect import hub_client

    if not options.yes and not options.dry_run:
        in_place = (
            f"This stops {options.name}'s API for a while, and undoes every change since {options.backup}."
        )
        confirm(recovery_warning(options.name, options.backup) if options.control_plane else in_place)
    if options.control_plane:
        async with hub_client(options) as hub:
            if await recover(hub, options.name, options.backup, options.control_plane, options):
                say(f"{options.name} is restored, and healthy.")
    else:
        await run_request(options, "restore", options.backup, f"{options.name} is restored, and healthy.")


def recovery_warning(cluster: str, backup: str) -> str:
    return f"This takes {cluster} back to {backup}, on a new control plane. An old one that returns is wiped."
