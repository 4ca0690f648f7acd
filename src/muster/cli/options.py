"""The parser, and the options and value types that commands share."""

import argparse
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from textwrap import dedent, indent
from typing import Any, NoReturn, TypeAlias

from muster.errors import MusterError

Options = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler = Callable[[Options], Coroutine[Any, Any, None] | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # With abbreviations, adding an option could change what an existing script means.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"muster: {message}\nSee `{self.prog} --help`.\n")


def command(commands: Commands, name: str, run: Handler, examples: str) -> Parser:
    """The handler's docstring is the command's help, and its first line the summary."""
    summary, _, rest = (run.__doc__ or "").partition("\n")
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary}\n{dedent(rest)}".strip(),
        epilog="examples:\n" + indent(dedent(examples).strip(), "  "),
    )
    parser.set_defaults(run=run)
    return parser


def add_folder(parser: Parser) -> None:
    parser.add_argument(
        "--dir",
        type=path,
        metavar="FOLDER",
        help="the local fleet's folder (default: $MUSTER_DIR, else ~/.local/share/muster/fleet)",
    )


def add_kubeconfig(parser: Parser, of: str, *, required: bool = False) -> None:
    parser.add_argument(
        "--kubeconfig", type=path, metavar="FILE", required=required, help=f"the kubeconfig of {of}"
    )
    parser.add_argument(
        "--context", metavar="NAME", type=text, help="the context in it (default: its current one)"
    )


def add_hub(parser: Parser) -> None:
    add_kubeconfig(
        parser, "the hub (default: $KUBECONFIG, else the running local fleet, else ~/.kube/config)"
    )
    add_folder(parser)


def add_manifests(parser: Parser) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        dest="paths",
        metavar="PATH",
        type=text,
        nargs="+",
        action="extend",
        required=True,
        help="YAML or JSON files, folders, or - for standard input",
    )


def add_timeout(parser: Parser, default: str) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="TIME",
        help="how long to wait (default: %(default)s)",
    )


def text(value: str) -> str:
    """An empty value is most often an unset shell variable, and must not be taken for "all" or "the default"."""
    if not value.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return value


def path(value: str) -> Path:
    return Path(os.path.expanduser(text(value)))  # noqa: PTH111 - Path's own raises for an unknown user.


def names(value: str) -> list[str]:
    return text(value.replace(",", " ")).split()


def seconds(value: str) -> float:
    from muster.api.times import duration

    try:
        return duration(f"{value}s" if value.isdecimal() else value)
    except MusterError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of 0 or more")
    return int(value)


def pair(value: str) -> tuple[str, str]:
    key, equals, rest = value.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{value!r} is not KEY=VALUE")
    return key, rest
