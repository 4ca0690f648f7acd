"""`muster cluster retry`."""

from muster.cli.cluster.flags import ChangeOptions
from muster.cli.options import Commands, command


def register(verbs: Commands) -> None:
    command(verbs, "retry", retry, "muster cluster retry edge")


async def retry(options: ChangeOptions) -> None:
    """Plan a failed change again from the cluster's current state, and carry it out."""
    from muster.cli.cluster.progress import run_change

    await run_change(options, lambda _: {})
