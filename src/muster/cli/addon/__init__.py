"""The addon commands."""

from muster.cli.addon import create, disable, enable, listing, run, status
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    summary = "Define add-ons, install them on clusters, and show their status."
    group = commands.add_parser("addon", help=summary, description=summary)
    subcommands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in create, enable, disable, listing, status, run:
        module.register(subcommands)
