"""The commands that prepare and run a hub or an agent."""

from muster.cli.options import Commands
from muster.cli.service import agent, hub, init


def register(commands: Commands) -> None:
    for module in (init, hub, agent):
        module.register(commands)
