"""`muster node exec`."""

import sys

from muster.cli.node.flags import NodeOptions
from muster.cli.options import Commands, command, option, seconds


def register(verbs: Commands) -> None:
    examples = "muster node exec n1 -- uname -a\nmuster node exec n1 --timeout 30s -- sh -c 'df | grep /var'"
    command(verbs, "exec", execute, examples).takes_command = True


class ExecOptions(NodeOptions):
    command: list[str] = option(nargs="+", metavar="COMMAND", help="after --; no shell reads it")
    timeout: float = option(
        "--timeout",
        type=seconds,
        default="10m",
        metavar="TIME",
        help="stop the command after this long (default: 10m)",
    )


def execute(options: ExecOptions) -> None:
    """Run a command on a node, print its output as it comes, and exit as it does.

    The node's own config must have `allowExec: true`. The command line is stored on the hub for a day.
    """
    import asyncio

    from muster.cli.connect import hub_client
    from muster.cli.node.remote_command import run_command

    async def run() -> int:
        async with hub_client(options) as hub:
            return await run_command(hub, options.name, options.command, options.timeout)

    if status := asyncio.run(run()):
        sys.exit(status)
