"""The commands for joining and leaving the fleet."""

from muster.cli.membership import accept, deny, join, token, unjoin
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    for module in (token, join, accept, deny, unjoin):
        module.register(commands)
