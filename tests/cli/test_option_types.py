"""The annotations of the Options classes, which mypy trusts, must match what argparse stores in the fields."""

import argparse
from functools import partial
from typing import Literal, get_origin, get_type_hints

import pytest

from muster.cli.options import Options, Parser, count, names, option
from tests.cli.support import COMMANDS


def converted_type(convert):
    """What the `type=` of an option returns for one word."""
    if isinstance(convert, partial):
        return converted_type(convert.func)
    if convert is None or isinstance(convert, type):
        return convert or str
    return get_type_hints(convert)["return"]


def stored_type(action, value_type):
    """The type of what an action leaves in the namespace, where one word converts to `value_type`."""
    if isinstance(action, argparse._StoreConstAction):  # Also store_true and store_false.
        stored = type(action.const)
    elif isinstance(action, argparse.BooleanOptionalAction):
        stored = bool
    else:
        stored = value_type if action.nargs in (None, "?") else list[value_type]
    if isinstance(action, argparse._AppendAction) and not isinstance(action, argparse._ExtendAction):
        stored = list[stored]
    always_set = action.required or (not action.option_strings and action.nargs != "?")
    return stored if always_set or action.default is not None else stored | None


def allowed_annotations(action):
    value_types = [converted_type(action.type)]
    if action.choices:
        value_types.append(Literal[tuple(action.choices)])
    return [stored_type(action, value_type) for value_type in value_types]


def default_fits(action, annotation):
    """argparse converts a default only if it is a string, and stores any other as it is."""
    if action.default is None or isinstance(action.default, str):
        return True
    expected = get_origin(annotation) or annotation
    return isinstance(action.default, (int, float) if expected is float else expected)


def mismatched_fields(options_class, parser):
    annotations = get_type_hints(options_class)
    actions = {action.dest: action for action in parser._actions}
    return {
        name: f"is {annotations.get(name)} with the default {actions[name].default!r}, "
        f"but argparse gives {allowed_annotations(actions[name])[0]}"
        for name in options_class.declared()
        if annotations.get(name) not in allowed_annotations(actions[name])
        or not default_fits(actions[name], annotations[name])
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_every_annotation_matches_its_argparse_action(name):
    parser = COMMANDS[name]
    assert mismatched_fields(parser.get_default("options_class"), parser) == {}


def test_wrong_annotations_are_detected():
    class Wrong(Options):
        flag: str = option("--flag", action="store_true")
        absent: str = option("--absent")
        defaulted: str | None = option("--defaulted", default="a")
        appended: str = option("--appended", action="append", default=[])
        extended: list[list[str]] = option("--extended", type=names, action="extend", default=[])
        nested: list[str] = option(type=names, nargs="+")
        converted: str = option("--converted", type=count, default=1)
        bad_default: list[str] = option("--bad-default", type=names, default=())
        choice: Literal["a"] = option("--choice", choices=["a", "b"], default="a")
        unannotated = option("--unannotated")

    parser = Parser()
    Wrong.add_to(parser)
    assert mismatched_fields(Wrong, parser).keys() == Wrong.declared().keys()
