"""`muster operation`: what the hub runs on nodes."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "operation", "See, follow, retry and cancel what the hub runs on nodes.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.operation import cancel, describe, listing, logs, retry

    for module in (listing, describe, logs, retry, cancel):
        module.register(verbs)
