"""Maintains the tasks and the status of operations. The key is a target, so its operations take turns.

Watches operations, tasks and nodes. An operation holds its target from the write that makes it Running to the
one that ends it, and that comes only when none of its tasks is active.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.meta import OwnerReference
from muster.api.node import FLEET_NODES, FleetNode
from muster.api.operation import (
    OPERATION_FINALIZER,
    OPERATION_LABEL,
    OPERATIONS,
    TASKS,
    NodeTask,
    Operation,
    TaskSpec,
)
from muster.api.times import timestamp, unix_time
from muster.hub.nodes import plan
from muster.hub.nodes.bus import Bus
from muster.hub.nodes.dispatch import Dispatch
from muster.kube.errors import Conflict
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently

WAKE_SECONDS = 2  # A call to a node may be lost, so it is repeated while the node has something to learn.


class Operations(Controller):
    name = "operations"

    def __init__(self, hub: Manager, bus: Bus, dispatch: Dispatch) -> None:
        super().__init__()
        self._bus, self._dispatch = bus, dispatch
        self._idle_since: dict[str, float] = {}  # By pending task: since when its node could have taken it.
        self._woken: dict[str, float] = {}
        self._operations = self.watch(dispatch.operations, lambda operation: [operation.spec.target])
        self._of_target = self._operations.index("target", lambda operation: [operation.spec.target])
        self._tasks = self.watch(dispatch.tasks, self._target_of)
        self._tasks.listen(self._task_changed)
        self._nodes = self.watch(
            hub.informers.of(FLEET_NODES),
            self._targets_on,
            when=lambda node: (node.metadata.uid, node.ready, node.deleting),
        )

    async def reconcile(self, key: str) -> float | None:
        delays = [await self._tidy(operation) for operation in self._of_target[key] if operation.ended]
        waiting = sorted((each for each in self._of_target[key] if not each.ended), key=self._turn)
        if waiting:
            delays.append(await self._advance(waiting[0]))
        for operation in waiting[1:]:
            await self._hold(operation, waiting[0])
        return min((delay for delay in delays if delay is not None), default=None)

    def _turn(self, operation: Operation) -> tuple[object, ...]:
        busy = any(not task.ended for task in self._tasks_of(operation))
        return operation.phase != "Running", not busy, operation.metadata.creation_timestamp, operation.name

    def _tasks_of(self, operation: Operation) -> list[NodeTask]:
        return self._dispatch.of_operation[operation.metadata.uid]

    async def _hold(self, operation: Operation, holder: Operation) -> None:
        if operation.spec.cancel or operation.deleting:
            await self._close(operation, "cancelled before it began")
        elif operation.status.phase in (None, "Pending"):
            message = f"waiting for the operation {holder.name}"
            uids = plan.pinned(operation, self._nodes.get)
            status = replace(operation.status, phase="Pending", message=message, node_uids=uids)
            await self._operations.update_status(operation, status)

    async def _close(self, operation: Operation, message: str) -> None:
        """Ends one that is not running. A retry that is turned down leaves the outcome as it was."""
        status = operation.status
        phase = status.phase if status.phase in ("Failed", "Cancelled") else "Cancelled"
        ended = status.end_time or timestamp(micro=True)
        status = replace(status, phase=phase, message=message, retry=operation.spec.retry, end_time=ended)
        await self._operations.update_status(operation, status)

    async def _begin(self, operation: Operation) -> Operation | None:
        if operation.spec.cancel or operation.deleting:
            await self._close(operation, "cancelled before it began")
            return None
        if newer := operation.superseded_by(self._of_target[operation.spec.target]):
            await self._close(operation, f"it cannot be retried, since {newer.name} has run after it")
            return None
        operation = await self._operations.add_finalizers(operation, OPERATION_FINALIZER)
        status = replace(
            operation.status,
            phase="Running",
            retry=operation.spec.retry,
            node_uids=plan.pinned(operation, self._nodes.get),
            start_time=timestamp(micro=True),
            end_time=None,
        )
        # The first move's status goes into the same write. The move itself waits until that has succeeded.
        first = plan.decide(
            replace(operation, status=status), self._tasks_of(operation), self._nodes.get, clock.now(), {}
        )
        return await self._operations.update_status(
            operation, first.status if first.status.phase == "Running" else status
        )

    async def _advance(self, operation: Operation) -> float | None:
        if operation.phase != "Running":
            if (begun := await self._begin(operation)) is None:
                return None
            operation = begun
        tasks = self._tasks_of(operation)
        move = plan.decide(operation, tasks, self._nodes.get, clock.now(), self._waited(tasks))
        await map_concurrently(lambda ending: self._dispatch.end(*ending), move.end)
        await map_concurrently(lambda task: self._tasks.update(task, {"spec": {"cancel": True}}), move.stop)
        await map_concurrently(partial(self._create, operation), move.start)
        untold = await self._wake(self._tasks_of(operation))
        if move.status.phase == "Running" and self._bus.up_since is None:
            move.status = replace(move.status, message="waiting: the hub is not connected to NATS")
            untold = True
        await self._operations.update_status(operation, move.status)
        return min(move.again_in or WAKE_SECONDS, WAKE_SECONDS) if untold else move.again_in

    async def _create(self, operation: Operation, attempt: plan.Attempt) -> None:
        """The name makes a second task for one attempt impossible."""
        uid = operation.metadata.uid
        digest = hashlib.sha256(f"{uid}/{attempt.step}/{attempt.node}".encode()).hexdigest()[:16]
        name = f"{operation.name[:63].rstrip('.-')}-{digest}-{attempt.number}"
        owner = OwnerReference(OPERATIONS.api_version, OPERATIONS.kind, operation.name, uid, controller=True)
        node_uid = operation.status.node_uids[attempt.node]
        spec = TaskSpec(
            operation.name, attempt.step, attempt.node, node_uid, attempt.number, operation.status.retry
        )
        metadata = {"labels": {OPERATION_LABEL: uid}, "ownerReferences": [owner]}
        with suppress(Conflict):
            await self._tasks.create(TASKS.body(name, metadata=metadata, spec=spec))

    async def _wake(self, tasks: Sequence[NodeTask]) -> bool:
        """Calls the nodes that have a task to take or to stop. Returns whether there are any."""
        untold = [task for task in tasks if not task.ended and (task.phase == "Pending" or task.spec.cancel)]
        now = clock.monotonic()
        for task in untold:
            node = self._nodes.get(task.spec.node)
            if node and node.spec.public_key and self._woken.get(task.name, 0) <= now:
                self._woken[task.name] = now + WAKE_SECONDS / 2
                await self._bus.wake(node.spec.public_key)
        return bool(untold)

    def _waited(self, tasks: Sequence[NodeTask]) -> dict[str, float]:
        """Time counts only while the hub can be reached, and the node is not at work on another task."""
        now, waited = clock.monotonic(), {}
        for task in (task for task in tasks if task.phase == "Pending"):
            node, others = self._nodes.get(task.spec.node), self._dispatch.active_on[task.spec.node_uid]
            if node and node.ready and any(other.phase == "Running" for other in others):
                self._idle_since[task.name] = now
            waited[task.name] = now - max(
                self._idle_since.setdefault(task.name, now), self._bus.up_since or now
            )
        return waited

    async def _tidy(self, operation: Operation) -> float | None:
        for task in self._tasks_of(operation):
            if task.phase == "Pending":  # Its creation seemed to fail, and showed only after the end.
                await self._dispatch.end(task, "Cancelled", "Cancelled", "the operation had ended")
        if operation.deleting:
            await self._operations.remove_finalizers(operation, OPERATION_FINALIZER)
        elif operation.spec.ttl_seconds and operation.status.end_time:
            if (left := unix_time(operation.status.end_time) + operation.spec.ttl_seconds - clock.now()) > 0:
                return left
            await self._operations.delete(operation, unchanged=True)
        return None

    def _target_of(self, task: NodeTask) -> list[str]:
        operation = self._operations.get(task.spec.operation)
        return [operation.spec.target] if operation else []

    def _targets_on(self, node: FleetNode) -> list[str]:
        return [
            target for task in self._dispatch.active_on[node.metadata.uid] for target in self._target_of(task)
        ]

    def _task_changed(self, old: NodeTask | None, new: NodeTask | None) -> None:
        if old and (new is None or new.phase != "Pending"):
            self._idle_since.pop(old.name, None)
            self._woken.pop(old.name, None)
