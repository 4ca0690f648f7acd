"""`muster store`: S3-compatible storage for backups."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "store", "Keep encrypted backups in S3-compatible storage.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.store import contents, manage

    for module in (manage, contents):
        module.register(verbs)
