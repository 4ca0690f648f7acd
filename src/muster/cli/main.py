# PYTHON_ARGCOMPLETE_OK
"""The entry point. Command modules import what they call only when they run, which keeps `--help` quick."""

import atexit
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from muster import __version__
from muster.cli import (
    access,
    addon,
    backup,
    cluster,
    completion,
    dashboard,
    doctor,
    get,
    local,
    membership,
    migrate,
    node,
    operation,
    operator,
    release,
    service,
    source,
    store,
    team,
    why,
)
from muster.cli.options import Parser
from muster.cli.output import plain
from muster.errors import MusterError, UsageError

MODULES = (
    local,
    release,
    source,
    get,
    access,
    why,
    membership,
    team,
    addon,
    node,
    cluster,
    operation,
    dashboard,
    backup,
    store,
    doctor,
    migrate,
    service,
    operator,
    completion,
)

_EXAMPLES = """\
examples:
  muster up --detach                 start a hub and two clusters on this machine
  muster apply shop -f shop.yaml     deliver manifests to every cluster
  muster get clusters                see the fleet
  muster COMMAND --help              options and examples of one command
"""


def parser() -> Parser:
    """With the options of every command."""
    root = _root_parser()
    root.add_all_pending()
    return root


def _root_parser() -> Parser:
    root = Parser(
        prog="muster", description="Manage a fleet of Kubernetes clusters from one hub.", epilog=_EXAMPLES
    )
    root.add_argument("--version", action="version", version=f"muster {__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in MODULES:
        module.register(commands)
    return root


def _parse(arguments: Sequence[str]) -> Namespace | None:
    root = _root_parser()
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        root.add_all_pending()
        argcomplete.autocomplete(root)
    if not arguments:
        root.print_help(sys.stderr)
        return None
    return root.parse_args(arguments)


def run(arguments: Sequence[str]) -> int:
    if (parsed := _parse(arguments)) is None:
        return 2
    try:
        result = parsed.run(parsed.options_class(parsed))
        if result is not None:
            import asyncio

            asyncio.run(result)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except MusterError as error:
        print(f"muster: {plain(str(error), lines=True)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        print(f"muster: {error.filename or 'the system'}: {error.strerror or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> NoReturn:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, as by `2>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    status = 1
    # Registered first, so it runs last: after Python has joined its threads and removed temporary files.
    atexit.register(lambda: _end_process(status))
    try:
        status = run(sys.argv[1:])
    except SystemExit as stop:
        status = int(stop.code or 0)
    sys.exit(status)


def _end_process(status: int) -> NoReturn:
    """Skips the interpreter's teardown, during which a native thread of obstore or rattler can abort the process."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            status = status or 1
    os._exit(status)
