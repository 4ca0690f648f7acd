"""`muster operation`: what the hub runs on nodes."""

from muster.cli.operation import cancel, describe, listing, logs, retry
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    summary = "See, follow, retry and cancel what the hub runs on nodes."
    group = commands.add_parser(
        "operation", help=summary, description=summary, epilog="examples:\n  muster operation list"
    )
    verbs = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (listing, describe, logs, retry, cancel):
        module.register(verbs)
