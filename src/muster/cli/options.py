"""The parser, and the options and value types that commands share."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from textwrap import dedent, indent
from typing import Any, NoReturn, TypeAlias

from muster.errors import MusterError, UsageError

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler = Callable[[Any], Coroutine[Any, Any, None] | None]


class Parser(argparse.ArgumentParser):
    """`pending` adds its arguments once it parses. Adding those of every command would slow each start."""

    # Keeps all that follows `--` as it is, in the option `command`. argparse would drop a second `--` from it.
    takes_command = False

    def __init__(self, **settings: Any) -> None:
        # With abbreviations, adding an option could change what an existing script means.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)
        self.pending: Callable[[Parser], None] | None = None

    def add_pending(self) -> None:
        if self.pending:
            add, self.pending = self.pending, None
            add(self)

    def add_all_pending(self) -> None:
        """For code that inspects the commands below this one, such as the shell's completion."""
        self.add_pending()
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction):
                for subparser in action.choices.values():
                    subparser.add_all_pending()

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        self.add_pending()
        words = sys.argv[1:] if args is None else list(args)
        if not self.takes_command or "--" not in words[:-1]:
            return super().parse_known_args(words, namespace)
        options, unknown = super().parse_known_args([*words[: words.index("--") + 1], "COMMAND"], namespace)
        options.command[-1:] = words[words.index("--") + 1 :]
        return options, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"muster: {message}\nSee `{self.prog} --help`.\n")


class Option:
    def __init__(
        self, flags: tuple[str, ...], section: str, exclusive: str, settings: dict[str, Any]
    ) -> None:
        self.flags, self.section, self.exclusive, self.settings = flags, section, exclusive, settings


def option(*flags: str, section: str = "", exclusive: str = "", **settings: Any) -> Any:
    """Declares a field of an Options class, with the settings of `add_argument`. Without flags it is positional.

    `section` is its heading in the help. Of the options with the same `exclusive` name, only one may be given.
    """
    return Option(flags, section, exclusive, settings)


class Options:
    """A command's parsed arguments. A subclass declares each as an annotated field, with `option`."""

    def __init__(self, parsed: argparse.Namespace) -> None:
        for name in self.declared():
            setattr(self, name, getattr(parsed, name))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Inherited positional arguments come first, and inherited flags last."""

        def fields(classes: Iterable[type]) -> dict[str, Option]:
            names = [name for base in classes for name in vars(base)]
            return {name: field for name in names if isinstance(field := getattr(cls, name, None), Option)}

        positional = {name: field for name, field in fields(reversed(cls.__mro__)).items() if not field.flags}
        return positional | fields(cls.__mro__)

    @classmethod
    def add_to(cls, parser: Parser) -> None:
        sections: dict[str, argparse._ActionsContainer] = {"": parser}
        exclusives: dict[str, argparse._ActionsContainer] = {}
        for name, field in cls.declared().items():
            if field.section not in sections:
                sections[field.section] = parser.add_argument_group(field.section)
            container = sections[field.section]
            if field.exclusive:
                if field.exclusive not in exclusives:
                    exclusives[field.exclusive] = container.add_mutually_exclusive_group()
                container = exclusives[field.exclusive]
            if field.flags:
                container.add_argument(*field.flags, dest=name, **field.settings)
            else:
                container.add_argument(name, **field.settings)


def command(commands: Commands, name: str, run: Handler, examples: str) -> Parser:
    """The handler's docstring is the command's help, and the class of its `options` declares the arguments."""
    summary, _, rest = (run.__doc__ or "").partition("\n")
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary}\n{dedent(rest)}".strip(),
        epilog="examples:\n" + indent(dedent(examples).strip(), "  "),
    )
    options = run.__annotations__["options"]
    parser.pending = options.add_to
    parser.set_defaults(run=run, options_class=options)
    return parser


def group(commands: Commands, name: str, summary: str, register: Callable[[Commands], None]) -> None:
    """A command with verbs, one of which is `list`. `register` imports and adds them once the command is used."""
    parser = commands.add_parser(
        name, help=summary, description=summary, epilog=f"examples:\n  muster {name} list"
    )
    parser.pending = lambda parser: register(
        parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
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


def address(value: str) -> tuple[str, int]:
    host, _, port = value.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(f"{value!r} is not HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def kubernetes_version(value: str) -> str:
    if not re.fullmatch(r"v?1\.[0-9]{1,3}\.[0-9]{1,3}", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a full Kubernetes version, such as 1.34.3")
    return value.removeprefix("v")


def nats_addresses(value: str) -> list[str]:
    from muster.bus.addresses import parse_address as nats_address

    try:
        return [nats_address(name) for name in names(value)]
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
