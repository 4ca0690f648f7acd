"""The commands for the operators."""

from muster.cli.operator import commands as _commands
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    _commands.register(commands)
