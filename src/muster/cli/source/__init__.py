"""The commands for sources and notifiers, and export."""

from muster.cli.options import Commands, group
from muster.cli.source import export


def register(commands: Commands) -> None:
    group(commands, "source", "Have the hub follow Git, OCI and chart repositories.", _register_source_verbs)
    group(
        commands, "notifier", "Tell a webhook, a chat or a Git server what happens.", _register_notifier_verbs
    )
    export.register(commands)


def _register_source_verbs(verbs: Commands) -> None:
    from muster.cli.source import control, definition, listing

    for module in (definition, listing, control):
        module.register(verbs)


def _register_notifier_verbs(verbs: Commands) -> None:
    from muster.cli.source import notifier

    notifier.register(verbs)
