"""Pure: decides an operation's next writes, from its stored tasks alone.

An attempt starts only when the previous one has ended. A running one ends only when its node reports a result, the
node is removed, or the user abandons it. A silent node may still be running the task, so no timeout ends it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from muster.api.node import FleetNode
from muster.api.operation import NodeTask, Operation, OperationStatus, Phase, Step, StepStatus
from muster.api.reasons import operation as reasons
from muster.api.times import timestamp, unix_time
from muster.text import listed

# Another attempt would end in the same way.
_NOT_RETRIED = (reasons.REFUSED, reasons.NOT_STARTED, reasons.NODE_REMOVED)
MAX_BACKOFF_SECONDS = 30
_MAX_LISTED = 3

FindNode = Callable[[str], FleetNode | None]


class NewAttempt(NamedTuple):
    step: str
    node: str
    number: int


class TaskEnding(NamedTuple):
    task: NodeTask
    phase: Phase
    reason: str
    message: str


@dataclass
class OperationUpdate:
    """The writes that advance an operation: its status, and the tasks to create, end and cancel."""

    status: OperationStatus
    start: list[NewAttempt] = field(default_factory=list)
    end: list[TaskEnding] = field(default_factory=list)
    stop: list[NodeTask] = field(default_factory=list)
    requeue_after: float | None = None


def pinned_node_uids(operation: Operation, find_node: FindNode) -> dict[str, str]:
    """The UIDs of the operation's nodes. One that is recorded never changes."""
    names = {name for step in operation.spec.steps for name in step.nodes} - operation.status.node_uids.keys()
    found = {node.name: node.metadata.uid for node in map(find_node, sorted(names)) if node}
    return operation.status.node_uids | found


def spec_problem(operation: Operation) -> str:
    """What is wrong with the steps that the schema cannot check, or ""."""
    earlier: set[str] = set()
    for step in operation.spec.steps:
        if step.name in earlier:
            return f"two steps are named {step.name}"
        for step_input in step.inputs:
            if bool(step_input.step) == bool(step_input.secret):
                return f"{step.name}: the input {step_input.name} must name either a step or a Secret"
            if step_input.step and step_input.step not in earlier:
                return f"{step.name}: the input {step_input.name} names {step_input.step}, which is not an earlier step"
            if step_input.secret and not re.fullmatch(r"[a-z0-9][-.a-z0-9]*", step_input.secret):
                return f"{step.name}: {step_input.secret!r} cannot be the name of a Secret"
        earlier.add(step.name)
    return ""


def decide(
    operation: Operation,
    tasks: Sequence[NodeTask],
    find_node: FindNode,
    now: float,
    waited: Mapping[str, float],
) -> OperationUpdate:
    """Advances a Running operation. `waited` is how long each pending task's node has failed to take it."""
    return _Planner(operation, tasks, find_node, now, waited).plan()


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
        self._update = OperationUpdate(operation.status)
        self._active = [task for task in tasks if not task.ended]
        self._attempts: dict[tuple[str, str], list[NodeTask]] = defaultdict(list)
        for task in sorted(tasks, key=lambda task: task.spec.attempt):
            self._attempts[task.spec.step, task.spec.node].append(task)
        self._seconds_left = (
            unix_time(operation.status.start_time or timestamp(now)) + operation.spec.timeout_seconds - now
        )
        self._cancelled = operation.spec.cancel or operation.deleting
        self._stopping = self._cancelled or self._seconds_left <= 0

    def plan(self) -> OperationUpdate:
        if not self._attempts and (problem := spec_problem(self._operation) or self._missing_node()):
            return self._with_status("Failed", problem, [])
        # A step that is recorded as succeeded stays so, even if someone has deleted its tasks.
        steps = [step for step in self._operation.status.steps if step.phase == "Succeeded"]
        for step in self._operation.spec.steps[len(steps) :]:
            for task in self._active:
                if task.spec.step == step.name:
                    self._check_task(task, step)
            steps.append(self._step_status(step))
            if steps[-1].phase != "Succeeded":
                break
        last = steps[-1]
        if last.phase == "Running":
            if not self._stopping:
                self._requeue_after(self._seconds_left)
            return self._with_status("Running", f"{last.name}: {last.message}", steps)
        if last.phase == "Succeeded":
            return self._with_status("Succeeded", "", steps)
        return self._with_status(last.phase, f"{last.name}: {last.message}", steps)

    def _with_status(self, phase: Phase, message: str, steps: list[StepStatus]) -> OperationUpdate:
        ended = None if phase == "Running" else timestamp(self._now, micro=True)
        self._update.status = replace(
            self._update.status, phase=phase, reason="", message=message, steps=steps, end_time=ended
        )
        return self._update

    def _requeue_after(self, seconds: float) -> None:
        self._update.requeue_after = min(seconds, self._update.requeue_after or seconds)

    def _node(self, name: str) -> FleetNode | None:
        node = self._find_node(name)
        is_same = node and node.metadata.uid == self._operation.status.node_uids.get(name)
        return node if node and is_same and not node.deleting else None

    def _why_missing(self, name: str) -> str:
        return (
            "the node has been removed"
            if name in self._operation.status.node_uids
            else "there is no such node"
        )

    def _missing_node(self) -> str:
        """Checked before the first step, so that a mistyped name leaves nothing half done."""
        succeeded = sum(step.phase == "Succeeded" for step in self._update.status.steps)
        for step in self._operation.spec.steps[succeeded:]:
            absent = [name for name in step.nodes if self._node(name) is None]
            if absent and (step.run_on == "All" or len(absent) == len(step.nodes)):
                return f"{step.name}: {absent[0]}: {self._why_missing(absent[0])}"
        return ""

    def _check_task(self, task: NodeTask, step: Step) -> None:
        end = self._update.end.append
        if self._node(task.spec.node) is None:
            end(TaskEnding(task, "Failed", reasons.NODE_REMOVED, "the node has been removed"))
        elif task.phase == "Pending" and (self._stopping or task.spec.cancel):
            end(TaskEnding(task, "Cancelled", reasons.CANCELLED, "it was cancelled before it started"))
        elif task.phase == "Pending":
            if (left := step.start_seconds - self._waited.get(task.name, 0)) > 0:
                self._requeue_after(left)
            else:
                end(
                    TaskEnding(
                        task,
                        "Failed",
                        reasons.NOT_STARTED,
                        f"its agent did not answer within {step.start_seconds} s",
                    )
                )
        elif self._cancelled and self._operation.spec.abandon:
            end(
                TaskEnding(task, "Cancelled", reasons.ABANDONED, "it was abandoned, and may still be running")
            )
        elif self._stopping and not task.spec.cancel:
            self._update.stop.append(task)

    def _step_status(self, step: Step) -> StepStatus:
        nodes = list(dict.fromkeys(step.nodes))
        remaining = [name for name in nodes if not self._has_succeeded(step, name)]
        done = len(nodes) - len(remaining)
        if not remaining or (done and step.run_on == "Any"):
            return StepStatus(step.name, "Succeeded", done)
        active = {task.spec.node: task for task in self._active if task.spec.step == step.name}
        failures = {
            name: why for name in remaining if name not in active and (why := self._failure(step, name))
        }
        startable = (
            []
            if self._stopping
            else [name for name in remaining if name not in active and name not in failures]
        )
        if step.run_on == "Any":
            startable = [] if active else sorted(startable, key=lambda name: self._preference(step, name))[:1]
        states = {name: self._task_state(task) for name, task in active.items()}
        states |= {name: self._start(step, name) for name in startable}
        if states:
            return StepStatus(step.name, "Running", done, _summary(states))
        if self._cancelled:
            return StepStatus(step.name, "Cancelled", done, "cancelled")
        if self._stopping:
            limit = self._operation.spec.timeout_seconds
            return StepStatus(
                step.name, "Failed", done, f"the operation has exceeded its timeout of {limit} s"
            )
        return StepStatus(step.name, "Failed", done, _summary(failures))

    def _has_succeeded(self, step: Step, node: str) -> bool:
        return any(task.phase == "Succeeded" for task in self._attempts.get((step.name, node), ()))

    def _recent(self, step: Step, node: str) -> list[NodeTask]:
        """The attempts since the operation was last resumed."""
        attempts = self._attempts.get((step.name, node), ())
        return [task for task in attempts if task.spec.retry == self._operation.status.retry]

    def _failure(self, step: Step, node: str) -> str:
        """Why the step has finally failed on the node, or "" if it can be attempted."""
        if self._node(node) is None:
            return self._why_missing(node)
        recent = self._recent(step, node)
        if not recent:
            return ""
        last = recent[-1]
        final = len(recent) > step.retries or last.status.reason in _NOT_RETRIED or last.phase == "Cancelled"
        return (last.status.message or last.status.reason or "failed") if final else ""

    def _preference(self, step: Step, name: str) -> tuple[bool, int]:
        node = self._node(name)
        return not (node and node.ready), len(self._recent(step, name))

    def _start(self, step: Step, node: str) -> str:
        if recent := self._recent(step, node):
            delay = min(2 ** (len(recent) - 1), MAX_BACKOFF_SECONDS)
            ended = unix_time(recent[-1].status.end_time or timestamp(0))
            if 0 < (left := ended + delay - self._now) <= delay:
                self._requeue_after(left)
                return f"will try again after: {recent[-1].status.message}"
        earlier = self._attempts.get((step.name, node), ())
        self._update.start.append(NewAttempt(step.name, node, earlier[-1].spec.attempt + 1 if earlier else 1))
        return self._not_ready_message(node) or "running"

    def _task_state(self, task: NodeTask) -> str:
        """Pending and Running tasks read the same, which saves a status write for each task."""
        return self._not_ready_message(task.spec.node) or ("stopping" if self._stopping else "running")

    def _not_ready_message(self, name: str) -> str:
        node = self._node(name)
        return "waiting for its agent, which is not Ready" if node and not node.ready else ""


def _summary(by_node: Mapping[str, str]) -> str:
    """Groups the nodes that have the same text. It stays short for a thousand nodes."""
    groups: dict[str, list[str]] = defaultdict(list)
    for node, text in sorted(by_node.items()):
        groups[text].append(node)
    parts = [f"{listed(nodes, _MAX_LISTED)}: {text}" for text, nodes in groups.items()]
    return listed(parts, _MAX_LISTED, "; ")
