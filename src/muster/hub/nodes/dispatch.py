"""Gives nodes their tasks and stores their results. Running is stored before a node learns of a task, and a
result before the node is told that it may forget it.
"""

import msgspec
from msgspec.structs import replace

from muster.api.builtin import SECRETS
from muster.api.meta import Json, OwnerReference
from muster.api.node import NAMESPACE, FleetNode
from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, Input, NodeTask, Operation, Phase
from muster.api.times import timestamp
from muster.bus.messages import MAX_PAYLOAD, Assignment, Empty, LogName, Orders, Poll, Result
from muster.hub.nodes.outputs import secret_outputs
from muster.hub.nodes.plan import INTERRUPTED, REFUSED
from muster.kube.errors import NotFound
from muster.runtime.manager import Manager


class _Unusable(Exception):
    """A task cannot be put together."""


class Dispatch:
    def __init__(self, hub: Manager) -> None:
        self._client = hub.client
        self.tasks, self.operations = hub.informers.of(TASKS), hub.informers.of(OPERATIONS)
        self.of_operation = self.tasks.index("operation", lambda task: [task.operation_uid])
        self.active_on = self.tasks.index("active", lambda task: [] if task.ended else [task.spec.node_uid])

    async def poll(self, node: FleetNode, poll: Poll) -> Orders:
        active = self.active_on[node.metadata.uid]
        if poll.running:
            task = next((each for each in active if each.metadata.uid == poll.running), None)
            return Orders(cancel=task is None or task.spec.cancel)
        for task in sorted(active, key=_turn):
            if task.phase == "Running" and task.status.executor != poll.executor:
                await self.end(task, "Failed", INTERRUPTED, "the agent has lost its record of this attempt")
            elif orders := await self._hand_over(task, poll.executor):
                return orders
        return Orders()

    async def finish(self, node: FleetNode, result: Result) -> Empty:
        """What is not this node's active task is acknowledged and dropped."""
        task = self.tasks.get(result.name)
        if task is None or task.phase == "Pending":  # The hub that gave it out may have been another.
            task = await self._client.find(TASKS, result.name)
        if task is None or task.phase != "Running":
            return Empty()
        if (task.metadata.uid, task.spec.node_uid) == (result.uid, node.metadata.uid):
            result = result.storable()
            if result.secrets:
                await self._keep_secrets(task, result.secrets)
            outputs = {"outputs": result.outputs, "secret_outputs": sorted(result.secrets)}
            await self.end(task, result.phase, result.reason, result.message, **outputs)
        return Empty()

    async def end(self, task: NodeTask, phase: Phase, reason: str, message: str, **fields: object) -> None:
        """Raises Conflict if the task has changed meanwhile: a node may just have taken it."""
        now = timestamp(micro=True)
        status = replace(task.status, phase=phase, reason=reason, message=message, end_time=now, **fields)
        await self.tasks.update_status(task, status)

    async def _hand_over(self, task: NodeTask, executor: str) -> Orders | None:
        """A task that is Running is given again, since its own journal says that it never arrived."""
        operation = self.operations.get(task.spec.operation)
        if operation is None or operation.metadata.uid != task.operation_uid:
            return None
        unwanted = task.spec.cancel or operation.spec.cancel or operation.deleting or operation.ended
        if unwanted and task.phase == "Pending":
            return None
        try:
            assignment = await self._assignment(operation, task)
        except _Unusable as error:
            await self.end(task, "Failed", REFUSED, str(error))
            return None
        if task.phase == "Pending":
            status = replace(
                task.status, phase="Running", executor=executor, start_time=timestamp(micro=True)
            )
            await self.tasks.update_status(task, status)
        return Orders(assignment, cancel=unwanted)

    async def _assignment(self, operation: Operation, task: NodeTask) -> Assignment:
        step = next((each for each in operation.spec.steps if each.name == task.spec.step), None)
        if step is None:
            raise _Unusable(f"the operation has no step {task.spec.step}")
        parameters, hidden = dict(step.parameters), []
        for wanted in step.inputs:
            parameters[wanted.name], is_secret = await self._value(task, wanted)
            hidden += [wanted.name] if is_secret else []
        log = LogName(operation.name, operation.metadata.uid, step.name, task.spec.attempt)
        assignment = Assignment(
            task.name, task.metadata.uid, log, step.action, parameters, step.timeout_seconds, hidden
        )
        if len(msgspec.json.encode(assignment)) > MAX_PAYLOAD - 1024:
            raise _Unusable(f"its parameters and inputs are over the limit of {MAX_PAYLOAD >> 20} MiB")
        return assignment

    async def _value(self, task: NodeTask, wanted: Input) -> tuple[str, bool]:
        """An input's value, and whether it is secret."""
        if wanted.secret:
            secret = await self._client.find(SECRETS, wanted.secret, NAMESPACE)
            try:
                return (secret.data if secret else {})[wanted.key].decode(), True
            except (KeyError, UnicodeDecodeError):
                raise _Unusable(
                    f"there is no text {wanted.key} in a Secret {NAMESPACE}/{wanted.secret}"
                ) from None
        done = {
            each.spec.node: each
            for each in self.of_operation[task.operation_uid]
            if each.spec.step == wanted.step and each.phase == "Succeeded"
        }
        node = wanted.node or (next(iter(done)) if len(done) == 1 else task.spec.node)
        if source := done.get(node):
            if wanted.key in source.status.outputs:
                return source.status.outputs[wanted.key], False
            if wanted.key in source.status.secret_outputs:
                try:
                    return (await secret_outputs(self._client, source))[wanted.key], True
                except (NotFound, KeyError):
                    raise _Unusable(
                        f"the Secret {NAMESPACE}/{source.name} has been deleted or changed"
                    ) from None
        raise _Unusable(f"the step {wanted.step} has given no output {wanted.key} on {node}")

    async def _keep_secrets(self, task: NodeTask, secrets: dict[str, str]) -> None:
        owner = OwnerReference(TASKS.api_version, TASKS.kind, task.name, task.metadata.uid)
        metadata: Json = {"labels": {OPERATION_LABEL: task.operation_uid}, "ownerReferences": [owner]}
        data = {name: value.encode() for name, value in secrets.items()}
        await self._client.apply(SECRETS, SECRETS.body(task.name, NAMESPACE, metadata, data=data))


def _turn(task: NodeTask) -> tuple[bool, str, str]:
    return task.phase != "Running", task.metadata.creation_timestamp or "", task.name
