"""The commands get and describe."""

from muster.cli.get import commands as _commands
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    _commands.register(commands)
