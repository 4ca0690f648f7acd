"""The operation commands."""

from muster.cli.operation import commands as _commands
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    _commands.register(commands)
