"""`muster cluster`: building clusters on nodes, and maintaining them."""

from muster.cli.cluster import (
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
from muster.cli.options import Commands


def register(commands: Commands) -> None:
    summary = "Build Kubernetes clusters on nodes, and maintain them."
    group = commands.add_parser(
        "cluster", help=summary, description=summary, epilog="examples:\n  muster cluster list"
    )
    verbs = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (create, listing, scale, upgrade, backup, restore, renew, retry, kubeconfig, delete):
        module.register(verbs)
