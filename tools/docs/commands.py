"""Generates the command reference from the parser.

It reads the parser's actions, because the output of `format_help` depends on the Python version and the terminal.
"""

import argparse
from collections.abc import Iterator, Sequence
from textwrap import dedent

from muster.cli.common_flags import HubOptions
from muster.cli.main import parser
from muster.cli.options import Parser
from tools.docs.markdown import anchor, document, paragraphs, prose, table

_INTRODUCTION = (
    "`muster COMMAND --help` prints the same information, and `muster --version` prints the version.\n"
    "[Command-line conventions](command-line.md) covers exit codes, durations and how the hub is found."
)
_HUB_OPTIONS = "Hub options"


def page() -> str:
    root, hub = parser(), Parser()
    HubOptions.add_to(hub)
    hub_rows = [_row(action) for action in _arguments(hub._actions)]
    blocks = ["# Commands", _INTRODUCTION, _index(root)]
    blocks += [f"## {_HUB_OPTIONS}", "Most commands take these.", table(["Option", "Description"], hub_rows)]
    for command in _subcommands(root):
        blocks += _sections(command, 2, hub_rows)
    return document(blocks)


def _sections(command: argparse.ArgumentParser, level: int, hub_rows: list[tuple[str, str]]) -> Iterator[str]:
    yield f"{'#' * level} {command.prog}"
    yield from paragraphs(command.description or "")
    if subcommands := _subcommands(command):
        yield _index(command)
        for subcommand in subcommands:
            yield from _sections(subcommand, level + 1, hub_rows)
        return
    arguments = _arguments(command._actions)
    yield f"Usage: `{_usage(command.prog, arguments)}`"
    if examples := dedent((command.epilog or "").removeprefix("examples:")).strip():
        yield f"```sh\n{examples}\n```"
    takes_hub_options = set(hub_rows) <= set(map(_row, arguments))
    yield from _option_tables(command, hub_rows if takes_hub_options else [])
    for group in command._mutually_exclusive_groups:
        flags = ", ".join(f"`{_name(action)}`" for action in group._group_actions)
        yield f"Give {'exactly' if group.required else 'at most'} one of {flags}."
    if takes_hub_options:
        yield f"It takes the [{_HUB_OPTIONS.lower()}](#{anchor(_HUB_OPTIONS)})."


def _option_tables(command: argparse.ArgumentParser, omitted: Sequence[tuple[str, str]]) -> Iterator[str]:
    sections: dict[str, list[tuple[str, str]]] = {}
    for group in command._action_groups:
        title = (
            "Argument" if group in (command._positionals, command._optionals) else f"Options: {group.title}"
        )
        rows = [row for row in map(_row, _arguments(group._group_actions)) if row not in omitted]
        sections.setdefault(title, []).extend(rows)
    return (table([title, "Description"], rows) for title, rows in sections.items() if rows)


def _subcommands(command: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    groups = [action for action in command._actions if isinstance(action, argparse._SubParsersAction)]
    # An alias maps to the same parser.
    return list(dict.fromkeys(subcommand for group in groups for subcommand in group.choices.values()))


def _index(command: argparse.ArgumentParser) -> str:
    rows = [
        (f"[`{subcommand.prog}`](#{anchor(subcommand.prog)})", *paragraphs(subcommand.description or "")[:1])
        for subcommand in _subcommands(command)
    ]
    return table(["Command", "Description"], rows)


def _arguments(actions: Sequence[argparse.Action]) -> list[argparse.Action]:
    return [action for action in actions if action.dest != "help" and action.help != argparse.SUPPRESS]


def _usage(command: str, arguments: Sequence[argparse.Action]) -> str:
    flags = [action for action in arguments if action.option_strings]
    words = [command, *(_values(action) for action in arguments if not action.option_strings)]
    words += [f"{_name(action)} {_values(action)}".strip() for action in flags if action.required]
    if not all(action.required for action in flags):
        words.append("[OPTIONS]")
    return " ".join(words)


def _row(action: argparse.Action) -> tuple[str, str]:
    spelling = f"{', '.join(action.option_strings)} {_values(action)}".strip()
    return f"`{spelling}`", prose((action.help or "") % vars(action))


def _name(action: argparse.Action) -> str:
    return action.option_strings[-1] if action.option_strings else _values(action)


def _values(action: argparse.Action) -> str:
    if isinstance(action.metavar, tuple):
        return " ".join(action.metavar)
    value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
    if isinstance(action.nargs, int):
        return " ".join([value] * action.nargs)
    return {None: value, "?": f"[{value}]", "+": f"{value}..."}.get(action.nargs, f"[{value}...]")
