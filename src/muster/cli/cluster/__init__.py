"""`muster cluster`: building clusters on nodes, and maintaining them."""

from muster.cli.options import Commands, group


def register(commands: Commands) -> None:
    group(commands, "cluster", "Build Kubernetes clusters on nodes, and maintain them.", _register_verbs)


def _register_verbs(verbs: Commands) -> None:
    from muster.cli.cluster import (
        apply,
        backup,
        create,
        delete,
        kubeconfig,
        listing,
        renew,
        restore,
        retry,
        scale,
        upgrade,
    )

    for module in (apply, create, listing, scale, upgrade, backup, restore, renew, retry, kubeconfig, delete):
        module.register(verbs)
