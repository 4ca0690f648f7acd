"""The commands that read objects on the hub: get and describe."""

from muster.cli.get import describe, get
from muster.cli.options import Commands, command


def register(commands: Commands) -> None:
    examples = """
        muster get clusters
        muster get works --cluster edge1 -o wide
        muster get cluster edge1 -o yaml
        muster get kept
        muster get placements --watch
    """
    command(commands, "get", get.get, examples)
    examples = "muster describe cluster edge1\nmuster describe work shop --cluster edge1"
    command(commands, "describe", describe.describe, examples)
