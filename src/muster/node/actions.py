"""What an action is, and how one is found by name.

An action must be repeatable: it inspects the machine, does what is missing, and checks the outcome. It fails
by raising MusterError, whose text is shown to the user, and is stopped by asyncio's cancellation.
"""

import importlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from muster.errors import MusterError
from muster.node.context import Context

Parameters = TypeVar("Parameters")

# By what precedes the dot in an action's name. Each module has ACTIONS, which maps whole names to actions.
_MODULES = {"": "muster.node.basics", "kubeadm": "muster.node.kubeadm"}


class Refused(MusterError):
    """A failure that another attempt would only repeat, so none is made."""


@dataclass(frozen=True)
class Outputs:
    """For later steps and for the hub. `secrets` are kept in a Secret, and `values` in the task."""

    values: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)


class Failed(MusterError):
    """A failure that has outputs all the same."""

    def __init__(self, message: str, outputs: Outputs) -> None:
        super().__init__(message)
        self.outputs = outputs


@dataclass(frozen=True)
class Action(Generic[Parameters]):
    """`parameters` is the msgspec model that a step's parameters and inputs are read as."""

    parameters: type[Parameters]
    run: Callable[[Context, Parameters], Awaitable[Outputs | None]]


def find_action(name: str) -> Action[Any]:
    """Imports the action's module only now, which keeps an idle agent small."""
    module = _MODULES.get(name.partition(".")[0] if "." in name else "")
    actions: Mapping[str, Action[Any]] = importlib.import_module(module).ACTIONS if module else {}
    if name not in actions:
        raise Refused(f"this node's agent has no action {name!r}; check the name, or upgrade the agent")
    return actions[name]
