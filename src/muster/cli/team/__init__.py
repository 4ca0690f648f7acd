"""The team commands."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "team", "Give teams their own namespaces on some clusters.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.team import credentials, definition, listing

    for module in (definition, listing, credentials):
        module.register(verbs)
