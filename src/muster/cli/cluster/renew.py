"""`muster cluster renew`."""

from muster.cli.cluster.flags import ChangeOptions
from muster.cli.options import Commands, command


def register(verbs: Commands) -> None:
    command(verbs, "renew", renew, "muster cluster renew edge")


async def renew(options: ChangeOptions) -> None:
    """Renew the control plane's certificates now. The hub does so by itself 30 days before they expire."""
    from muster.cli.cluster.progress import run_request

    await run_request(options, "renew-certificates", "", f"The certificates of {options.name} are renewed.")
