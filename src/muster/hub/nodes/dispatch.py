"""Assigns tasks to nodes, and stores their results.

Running is stored before a node learns of a task, and a result is stored before it is acknowledged.
"""

import msgspec
from msgspec.structs import replace

from muster.api.builtin import SECRETS
from muster.api.meta import Json, OwnerReference
from muster.api.node import NAMESPACE, FleetNode
from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, NodeTask, Operation, Phase, StepInput
from muster.api.reasons import operation as reasons
from muster.api.times import timestamp
from muster.bus.messages import (
    MAX_PAYLOAD,
    Empty,
    LogName,
    PollResponse,
    TaskAssignment,
    TaskPoll,
    TaskResult,
)
from muster.hub.task_outputs import secret_outputs
from muster.kube.errors import NotFound
from muster.runtime.manager import Manager


class _InvalidTask(Exception):
    """A task's assignment cannot be built from its step and inputs."""


class TaskDispatcher:
    def __init__(self, hub: Manager) -> None:
        self._client = hub.client
        self.tasks, self.operations = hub.informers.of(TASKS), hub.informers.of(OPERATIONS)
        self.of_operation = self.tasks.index("operation", lambda task: [task.operation_uid])
        self.active_on = self.tasks.index("active", lambda task: [] if task.ended else [task.spec.node_uid])

    async def poll(self, node: FleetNode, poll: TaskPoll) -> PollResponse:
        active = self.active_on[node.metadata.uid]
        if poll.running:
            task = next((task for task in active if task.metadata.uid == poll.running), None)
            return PollResponse(cancel=task is None or task.spec.cancel)
        for task in sorted(active, key=_dispatch_order):
            if task.phase == "Running" and task.status.executor != poll.executor:
                await self.end(
                    task, "Failed", reasons.INTERRUPTED, "the agent has lost its record of this attempt"
                )
            elif response := await self._assign(task, poll.executor):
                return response
        return PollResponse()

    async def record_result(self, node: FleetNode, result: TaskResult) -> Empty:
        """A result that is not for this node's running task is acknowledged and dropped."""
        task = self.tasks.get(result.name)
        if task is None or task.phase == "Pending":  # The cache may lag if another replica assigned it.
            task = await self._client.find(TASKS, result.name)
        if task is None or task.phase != "Running":
            return Empty()
        if (task.metadata.uid, task.spec.node_uid) == (result.uid, node.metadata.uid):
            result = result.storable()
            if result.secrets:
                await self._store_secret_outputs(task, result.secrets)
            outputs = {"outputs": result.outputs, "secret_outputs": sorted(result.secrets)}
            await self.end(task, result.phase, result.reason, result.message, **outputs)
        return Empty()

    async def end(self, task: NodeTask, phase: Phase, reason: str, message: str, **fields: object) -> None:
        """Raises Conflict if the task has changed meanwhile: a node may just have taken it."""
        now = timestamp(micro=True)
        status = replace(task.status, phase=phase, reason=reason, message=message, end_time=now, **fields)
        await self.tasks.update_status(task, status)

    async def _assign(self, task: NodeTask, executor: str) -> PollResponse | None:
        """A Running task is assigned again: the same journal is polling, so it never arrived."""
        operation = self.operations.get(task.spec.operation)
        if operation is None or operation.metadata.uid != task.operation_uid:
            return None
        cancelled = task.spec.cancel or operation.spec.cancel or operation.deleting or operation.ended
        if cancelled and task.phase == "Pending":
            return None
        try:
            assignment = await self._assignment(operation, task)
        except _InvalidTask as error:
            await self.end(task, "Failed", reasons.REFUSED, str(error))
            return None
        if task.phase == "Pending":
            status = replace(
                task.status, phase="Running", executor=executor, start_time=timestamp(micro=True)
            )
            await self.tasks.update_status(task, status)
        return PollResponse(assignment, cancel=cancelled)

    async def _assignment(self, operation: Operation, task: NodeTask) -> TaskAssignment:
        step = next((step for step in operation.spec.steps if step.name == task.spec.step), None)
        if step is None:
            raise _InvalidTask(f"the operation has no step {task.spec.step}")
        parameters, secret_names = dict(step.parameters), []
        for step_input in step.inputs:
            parameters[step_input.name], is_secret = await self._resolve_input(task, step_input)
            secret_names += [step_input.name] if is_secret else []
        log = LogName(operation.name, operation.metadata.uid, step.name, task.spec.attempt)
        assignment = TaskAssignment(
            task.name, task.metadata.uid, log, step.action, parameters, step.timeout_seconds, secret_names
        )
        if len(msgspec.json.encode(assignment)) > MAX_PAYLOAD - 1024:
            raise _InvalidTask(f"its parameters and inputs are over the limit of {MAX_PAYLOAD >> 20} MiB")
        return assignment

    async def _resolve_input(self, task: NodeTask, step_input: StepInput) -> tuple[str, bool]:
        """An input's value, and whether it is secret."""
        if step_input.secret:
            secret = await self._client.find(SECRETS, step_input.secret, NAMESPACE)
            try:
                return (secret.data if secret else {})[step_input.key].decode(), True
            except (KeyError, UnicodeDecodeError):
                raise _InvalidTask(
                    f"there is no text {step_input.key} in a Secret {NAMESPACE}/{step_input.secret}"
                ) from None
        succeeded = {
            sibling.spec.node: sibling
            for sibling in self.of_operation[task.operation_uid]
            if sibling.spec.step == step_input.step and sibling.phase == "Succeeded"
        }
        node = step_input.node or (next(iter(succeeded)) if len(succeeded) == 1 else task.spec.node)
        if source := succeeded.get(node):
            if step_input.key in source.status.outputs:
                return source.status.outputs[step_input.key], False
            if step_input.key in source.status.secret_outputs:
                try:
                    return (await secret_outputs(self._client, source))[step_input.key], True
                except (NotFound, KeyError):
                    raise _InvalidTask(
                        f"the Secret {NAMESPACE}/{source.name} has been deleted or changed"
                    ) from None
        raise _InvalidTask(f"the step {step_input.step} produced no output {step_input.key} on {node}")

    async def _store_secret_outputs(self, task: NodeTask, secrets: dict[str, str]) -> None:
        owner = OwnerReference(TASKS.api_version, TASKS.kind, task.name, task.metadata.uid)
        metadata: Json = {"labels": {OPERATION_LABEL: task.operation_uid}, "ownerReferences": [owner]}
        data = {name: value.encode() for name, value in secrets.items()}
        await self._client.apply(SECRETS, SECRETS.body(task.name, NAMESPACE, metadata, data=data))


def _dispatch_order(task: NodeTask) -> tuple[bool, str, str]:
    return task.phase != "Running", task.metadata.creation_timestamp or "", task.name
