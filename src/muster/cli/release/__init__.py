"""The commands for releases."""

from muster.cli.options import Commands
from muster.cli.release import apply, control, delete, diff, label, status


def register(commands: Commands) -> None:
    for module in (apply, delete, diff, status, control, label):
        module.register(commands)
