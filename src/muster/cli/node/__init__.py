"""`muster node`: enrolling machines, and the commands that run on them."""

from muster.cli.node import agent, bundle, describe, execute, join, listing, nats_setup, remove, reset, token
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    summary = "Enrol machines, see them, and run commands on them."
    group = commands.add_parser(
        "node", help=summary, description=summary, epilog="examples:\n  muster node list"
    )
    verbs: Commands = group.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=execute.PassthroughParser
    )
    for module in (token, join, agent, bundle, reset, listing, describe, execute, remove, nats_setup):
        module.register(verbs)
