"""The commands that prepare and run a hub, a gateway or an agent."""

from muster.cli.options import Commands
from muster.cli.service import agent, gateway, hub, init


def register(commands: Commands) -> None:
    for module in (init, hub, gateway, agent):
        module.register(commands)
