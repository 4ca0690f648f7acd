"""Pure: an operation's next move, worked out from its stored tasks alone.

An attempt is made only when the one before it has ended, and a running one ends only by its node's word, by the
removal of that node, or by the user's. Silence, however long, proves nothing.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from muster.api.node import FleetNode
from muster.api.operation import NodeTask, Operation, OperationStatus, Phase, Step, StepStatus
from muster.api.times import timestamp, unix_time

REFUSED, INTERRUPTED, NOT_STARTED, NODE_REMOVED = "Refused", "Interrupted", "NotStarted", "NodeRemoved"
_FINAL = (REFUSED, NOT_STARTED, NODE_REMOVED)  # Another attempt would end in the same way.
MAX_PAUSE_SECONDS = 30
_NAMED = 3

FindNode = Callable[[str], FleetNode | None]


class Attempt(NamedTuple):
    step: str
    node: str
    number: int


class Ending(NamedTuple):
    task: NodeTask
    phase: Phase
    reason: str
    message: str


@dataclass
class Move:
    status: OperationStatus
    start: list[Attempt] = field(default_factory=list)
    end: list[Ending] = field(default_factory=list)
    stop: list[NodeTask] = field(default_factory=list)
    again_in: float | None = None


def pinned(operation: Operation, find_node: FindNode) -> dict[str, str]:
    """The UIDs of its nodes. One that is known never changes."""
    names = {name for step in operation.spec.steps for name in step.nodes} - operation.status.node_uids.keys()
    found = {node.name: node.metadata.uid for node in map(find_node, sorted(names)) if node}
    return operation.status.node_uids | found


def flaw(operation: Operation) -> str:
    """What is wrong with the plan, beyond what its schema refuses."""
    earlier: set[str] = set()
    for step in operation.spec.steps:
        if step.name in earlier:
            return f"two steps are named {step.name}"
        for wanted in step.inputs:
            if bool(wanted.step) == bool(wanted.secret):
                return f"{step.name}: the input {wanted.name} must name either a step or a Secret"
            if wanted.step and wanted.step not in earlier:
                return f"{step.name}: the input {wanted.name} names {wanted.step}, which is no earlier step"
            if wanted.secret and not re.fullmatch(r"[a-z0-9][-.a-z0-9]*", wanted.secret):
                return f"{step.name}: {wanted.secret!r} cannot be the name of a Secret"
        earlier.add(step.name)
    return ""


def decide(
    operation: Operation,
    tasks: Sequence[NodeTask],
    find_node: FindNode,
    now: float,
    waited: Mapping[str, float],
) -> Move:
    """For a Running operation. `waited` is, by task, how long its node could have taken it and has not."""
    return _Planner(operation, tasks, find_node, now, waited).move()


class _Planner:
    def __init__(
        self,
        operation: Operation,
        tasks: Sequence[NodeTask],
        find_node: FindNode,
        now: float,
        waited: Mapping[str, float],
    ) -> None:
        self._operation, self._find_node, self._now, self._waited = operation, find_node, now, waited
        self._move = Move(operation.status)
        self._active = [task for task in tasks if not task.ended]
        self._attempts: dict[tuple[str, str], list[NodeTask]] = defaultdict(list)
        for task in sorted(tasks, key=lambda task: task.spec.attempt):
            self._attempts[task.spec.step, task.spec.node].append(task)
        self._left = (
            unix_time(operation.status.start_time or timestamp(now)) + operation.spec.timeout_seconds - now
        )
        self._cancelled = operation.spec.cancel or operation.deleting
        self._stopping = self._cancelled or self._left <= 0

    def move(self) -> Move:
        if not self._attempts and (problem := flaw(self._operation) or self._missing_node()):
            return self._with("Failed", problem, [])
        # What is recorded as done stays done, even if someone has deleted its tasks.
        steps = [each for each in self._operation.status.steps if each.phase == "Succeeded"]
        for step in self._operation.spec.steps[len(steps) :]:
            for task in self._active:
                if task.spec.step == step.name:
                    self._oversee(task, step)
            steps.append(self._step(step))
            if steps[-1].phase != "Succeeded":
                break
        last = steps[-1]
        if last.phase == "Running":
            if not self._stopping:
                self._again_in(self._left)
            return self._with("Running", f"{last.name}: {last.message}", steps)
        if last.phase == "Succeeded":
            return self._with("Succeeded", "", steps)
        return self._with(last.phase, f"{last.name}: {last.message}", steps)

    def _with(self, phase: Phase, message: str, steps: list[StepStatus]) -> Move:
        ended = None if phase == "Running" else timestamp(self._now, micro=True)
        self._move.status = replace(
            self._move.status, phase=phase, message=message, steps=steps, end_time=ended
        )
        return self._move

    def _again_in(self, seconds: float) -> None:
        self._move.again_in = min(seconds, self._move.again_in or seconds)

    def _node(self, name: str) -> FleetNode | None:
        node = self._find_node(name)
        meant = node and node.metadata.uid == self._operation.status.node_uids.get(name)
        return node if node and meant and not node.deleting else None

    def _absence(self, name: str) -> str:
        return (
            "the node has been removed"
            if name in self._operation.status.node_uids
            else "there is no such node"
        )

    def _missing_node(self) -> str:
        """Found before the first step, a mistyped name leaves nothing half done."""
        for step in self._operation.spec.steps[
            sum(s.phase == "Succeeded" for s in self._move.status.steps) :
        ]:
            absent = [name for name in step.nodes if self._node(name) is None]
            if absent and (step.run_on == "All" or len(absent) == len(step.nodes)):
                return f"{step.name}: {absent[0]}: {self._absence(absent[0])}"
        return ""

    def _oversee(self, task: NodeTask, step: Step) -> None:
        end = self._move.end.append
        if self._node(task.spec.node) is None:
            end(Ending(task, "Failed", NODE_REMOVED, "the node has been removed"))
        elif task.phase == "Pending" and (self._stopping or task.spec.cancel):
            end(Ending(task, "Cancelled", "Cancelled", "it was cancelled before it began"))
        elif task.phase == "Pending":
            if (left := step.start_seconds - self._waited.get(task.name, 0)) > 0:
                self._again_in(left)
            else:
                end(
                    Ending(
                        task, "Failed", NOT_STARTED, f"its agent did not answer within {step.start_seconds} s"
                    )
                )
        elif self._cancelled and self._operation.spec.abandon:
            end(Ending(task, "Cancelled", "Abandoned", "it was given up, and may still be running"))
        elif self._stopping and not task.spec.cancel:
            self._move.stop.append(task)

    def _step(self, step: Step) -> StepStatus:
        nodes = list(dict.fromkeys(step.nodes))
        todo = [name for name in nodes if not self._has_succeeded(step, name)]
        done = len(nodes) - len(todo)
        if not todo or (done and step.run_on == "Any"):
            return StepStatus(step.name, "Succeeded", done)
        active = {task.spec.node: task for task in self._active if task.spec.step == step.name}
        failures = {name: why for name in todo if name not in active and (why := self._failure(step, name))}
        free = (
            [] if self._stopping else [name for name in todo if name not in active and name not in failures]
        )
        if step.run_on == "Any":
            free = [] if active else sorted(free, key=lambda name: self._preference(step, name))[:1]
        states = {name: self._state(task) for name, task in active.items()}
        states |= {name: self._start(step, name) for name in free}
        if states:
            return StepStatus(step.name, "Running", done, _grouped(states))
        if self._cancelled:
            return StepStatus(step.name, "Cancelled", done, "cancelled")
        if self._stopping:
            limit = self._operation.spec.timeout_seconds
            return StepStatus(step.name, "Failed", done, f"the operation has passed its limit of {limit} s")
        return StepStatus(step.name, "Failed", done, _grouped(failures))

    def _has_succeeded(self, step: Step, node: str) -> bool:
        return any(task.phase == "Succeeded" for task in self._attempts.get((step.name, node), ()))

    def _recent(self, step: Step, node: str) -> list[NodeTask]:
        """The attempts since the operation was last resumed."""
        attempts = self._attempts.get((step.name, node), ())
        return [task for task in attempts if task.spec.retry == self._operation.status.retry]

    def _failure(self, step: Step, node: str) -> str:
        """Why no further attempt is made on the node, if none is."""
        if self._node(node) is None:
            return self._absence(node)
        recent = self._recent(step, node)
        if not recent:
            return ""
        last = recent[-1]
        final = len(recent) > step.retries or last.status.reason in _FINAL or last.phase == "Cancelled"
        return (last.status.message or last.status.reason or "failed") if final else ""

    def _preference(self, step: Step, name: str) -> tuple[bool, int]:
        node = self._node(name)
        return not (node and node.ready), len(self._recent(step, name))

    def _start(self, step: Step, node: str) -> str:
        if recent := self._recent(step, node):
            pause = min(2 ** (len(recent) - 1), MAX_PAUSE_SECONDS)
            ended = unix_time(recent[-1].status.end_time or timestamp(0))
            if 0 < (left := ended + pause - self._now) <= pause:
                self._again_in(left)
                return f"will try again after: {recent[-1].status.message}"
        earlier = self._attempts.get((step.name, node), ())
        self._move.start.append(Attempt(step.name, node, earlier[-1].spec.attempt + 1 if earlier else 1))
        return self._waiting(node) or "running"

    def _state(self, task: NodeTask) -> str:
        """Taking a task changes no message, which saves a write for each."""
        return self._waiting(task.spec.node) or ("stopping" if self._stopping else "running")

    def _waiting(self, name: str) -> str:
        node = self._node(name)
        return "waiting for its agent, which is not Ready" if node and not node.ready else ""


def _grouped(by_node: Mapping[str, str]) -> str:
    """Nodes with the same text are named together. It stays short for a thousand."""
    groups: dict[str, list[str]] = defaultdict(list)
    for node, text in sorted(by_node.items()):
        groups[text].append(node)
    parts = [
        ", ".join(nodes[:_NAMED])
        + (f" and {len(nodes) - _NAMED} more" if nodes[_NAMED:] else "")
        + f": {text}"
        for text, nodes in groups.items()
    ]
    return "; ".join(parts[:_NAMED] + (["and others"] if parts[_NAMED:] else []))
