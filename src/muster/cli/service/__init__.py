"""The commands that prepare and run a hub or an agent."""

from muster.cli.options import Commands
from muster.cli.service import commands as _commands


def register(commands: Commands) -> None:
    _commands.register(commands)
