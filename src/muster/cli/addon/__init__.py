"""The addon commands."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(
        commands, "addon", "Define add-ons, install them on clusters, and show their status.", _register_verbs
    )


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.addon import create, disable, enable, listing, run, status

    for module in (create, enable, disable, listing, status, run):
        module.register(verbs)
