"""`muster node shell`."""

import sys

from muster.cli.node.flags import NodeOptions
from muster.cli.options import Commands, command


def register(verbs: Commands) -> None:
    command(verbs, "shell", shell, "muster node shell n1")


def shell(options: NodeOptions) -> None:
    """Open a terminal on a node, and exit as its shell does.

    The node's own config must have `allowExec: true`. The session is recorded in the gateway's audit log.
    """
    import asyncio

    from muster.admin.access.gateway import cluster_access
    from muster.cli.connect import hub_client
    from muster.cli.node.terminal import attach

    async def run() -> int:
        async with hub_client(options) as hub, cluster_access(hub) as access:
            return await attach(await access.node_shell(options.name))

    if status := asyncio.run(run()):
        sys.exit(status)
