"""The node commands."""

from muster.cli.node import commands as _commands
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    _commands.register(commands)
