"""Lets an operator validate a hub's or an agent's command line before it puts that in a Deployment."""

import io
from contextlib import redirect_stderr, redirect_stdout

from muster.cli import dashboard
from muster.cli.options import Parser
from muster.cli.service import agent, gateway, hub
from muster.errors import UsageError


def check_command(arguments: list[str]) -> None:
    """Raises if `muster` would not start with these arguments, the first of which is a role."""
    parser = Parser(prog="muster")
    commands = parser.add_subparsers(required=True)
    hub.register(commands)
    agent.register(commands)
    gateway.register(commands)
    dashboard.register(commands)
    with redirect_stderr(io.StringIO()) as errors, redirect_stdout(io.StringIO()):
        try:
            parser.parse_args(arguments)
        except SystemExit:
            cause = errors.getvalue().partition("\n")[0].removeprefix("muster: ")
            raise UsageError(cause or "with these options the command only prints its help") from None
