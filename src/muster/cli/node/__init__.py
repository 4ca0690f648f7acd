"""`muster node`: enrolling machines, and the commands that run on them."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "node", "Enrol machines, see them, and run commands on them.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.node import (
        agent,
        bundle,
        describe,
        execute,
        join,
        listing,
        nats_setup,
        remove,
        reset,
        token,
    )

    for module in (token, join, agent, bundle, reset, listing, describe, execute, remove, nats_setup):
        module.register(verbs)
