"""The commands that reach clusters through the hub's gateway."""

from muster.cli.access import find, kubectl, logs
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    for module in (kubectl, find, logs):
        module.register(commands)
