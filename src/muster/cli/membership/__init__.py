"""The commands for joining and leaving the fleet."""

from muster.cli.membership import commands as _commands
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    _commands.register(commands)
