"""`muster node`: enrolling machines, and the commands that run on them."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "node", "Enrol machines, see them, and run commands on them.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.node import (
        add,
        agent,
        bundle,
        describe,
        execute,
        join,
        listing,
        nats_setup,
        package,
        remove,
        reset,
        shell,
        token,
        upgrade,
    )

    for module in (
        add,
        token,
        join,
        agent,
        package,
        bundle,
        reset,
        listing,
        describe,
        execute,
        shell,
        upgrade,
        remove,
        nats_setup,
    ):
        module.register(verbs)
