"""The commands for releases."""

from muster.cli.options import Commands
from muster.cli.release import apply, control


def register(commands: Commands) -> None:
    apply.register(commands)
    control.register(commands)
