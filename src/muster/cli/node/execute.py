"""`muster node exec`."""

import sys
from collections.abc import Iterable
from typing import Any

from muster.cli.node.flags import NodeOptions
from muster.cli.options import Commands, Parser, command, option, seconds


def register(verbs: Commands) -> None:
    examples = "muster node exec n1 -- uname -a\nmuster node exec n1 --timeout 30s -- sh -c 'df | grep /var'"
    parser = command(verbs, "exec", execute, examples)
    assert isinstance(parser, PassthroughParser)
    parser.takes_command = True


class PassthroughParser(Parser):
    """With `takes_command`, keeps all that follows `--` as it is. argparse would drop a second `--` from it."""

    takes_command = False

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(args or ())
        if not self.takes_command or "--" not in words[:-1]:
            return super().parse_known_args(words, namespace)
        options, unknown = super().parse_known_args([*words[: words.index("--") + 1], "COMMAND"], namespace)
        options.command[-1:] = words[words.index("--") + 1 :]
        return options, unknown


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
