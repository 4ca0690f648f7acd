"""`muster node reset`."""

from muster.cli.common_flags import yes_option
from muster.cli.node.flags import MachineOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import confirm, say


def register(verbs: Commands) -> None:
    command(verbs, "reset", reset, "muster node reset edge")


class ResetOptions(MachineOptions):
    cluster: str = option(type=text, metavar="CLUSTER", help="the cluster that this machine is a node of")
    yes: bool = yes_option()


async def reset(options: ResetOptions) -> None:
    """Wipe a cluster from this machine, when the hub no longer knows of it.

    It is for a node that `muster cluster delete --force` or `--orphan` has left as it was.
    """
    from muster.node import service

    def ask() -> None:
        if not options.yes:
            confirm(f"This stops the pods of {options.cluster} on this machine, and deletes its data here.")

    if await service.reset(options.config_file(), options.cluster, ask):
        say(f"{options.cluster} is wiped from this machine.")
    else:
        say("Muster has built no cluster on this machine.")
