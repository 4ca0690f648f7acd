"""The commands that run, upgrade and uninstall the operators."""

from muster.cli.operator import operator, uninstall, upgrade
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    for module in (operator, upgrade, uninstall):
        module.register(commands)
