"""Walks the command line's parser."""

import argparse

from muster.cli.main import parser


def _commands(group, prefix=""):
    for action in group._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                if subparser.get_default("run"):
                    yield f"{prefix}{name}", subparser
                yield from _commands(subparser, f"{prefix}{name} ")


PARSER = parser()  # Building it takes longer than many a test.
# The parser of every command that runs something, by a name such as `up` or `addon create`.
COMMANDS = dict(_commands(PARSER))
