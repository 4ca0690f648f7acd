"""The commands for releases."""

from muster.cli.options import Commands
from muster.cli.release import apply, control, delete, diff, label, pause, prune, render, status, testing


def register(commands: Commands) -> None:
    for module in (apply, delete, prune, diff, render, testing, status, control, pause, label):
        module.register(commands)
