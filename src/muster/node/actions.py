"""The types of actions, and their lookup by name.

An action must be idempotent: it inspects the machine, does what is missing, and checks the outcome. It fails
by raising MusterError, whose text is shown to the user, and is stopped by asyncio's cancellation.
"""

import importlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from muster.errors import MusterError
from muster.node.context import ActionContext

Parameters = TypeVar("Parameters")

# By the prefix before the dot in an action's name. Each module's ACTIONS maps full names to actions.
_MODULES = {
    "": "muster.node.builtin_actions",
    "agent": "muster.node.upgrading",
    "kubeadm": "muster.node.kubeadm",
}


class ActionRefused(MusterError):
    """A failure that another attempt would only repeat, so it is not retried."""


@dataclass(frozen=True)
class ActionOutputs:
    """An action's results, for later steps and the hub. `secrets` are stored in a Secret, `values` in the task."""

    values: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)


class ActionFailed(MusterError):
    """A failure that still has outputs, such as an exit code."""

    def __init__(self, message: str, outputs: ActionOutputs) -> None:
        super().__init__(message)
        self.outputs = outputs


@dataclass(frozen=True)
class Action(Generic[Parameters]):
    """`parameters` is the msgspec model that a step's parameters and inputs are read as."""

    parameters: type[Parameters]
    run: Callable[[ActionContext, Parameters], Awaitable[ActionOutputs | None]]


def find_action(name: str) -> Action[Any]:
    """Imports the action's module on first use, which keeps an idle agent small."""
    module = _MODULES.get(name.partition(".")[0] if "." in name else "")
    actions: Mapping[str, Action[Any]] = importlib.import_module(module).ACTIONS if module else {}
    if name not in actions:
        raise ActionRefused(f"this node's agent has no action {name!r}; check the name, or upgrade the agent")
    return actions[name]
