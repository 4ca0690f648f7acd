"""Maintains the tasks and the status of operations. The key is a target, so its operations run one at a time.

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
from muster.api.reasons import operation as reasons
from muster.api.times import timestamp, unix_time
from muster.hub.nodes import planner
from muster.hub.nodes.bus import NodeBus
from muster.hub.nodes.dispatch import TaskDispatcher
from muster.kube.errors import Conflict
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently

WAKE_SECONDS = 2  # A wake-up may be lost, so it is repeated while the node has a task to take or stop.


class OperationController(Controller):
    name = "operations"

    def __init__(self, hub: Manager, bus: NodeBus, dispatcher: TaskDispatcher) -> None:
        super().__init__()
        self._bus, self._dispatcher = bus, dispatcher
        self._idle_since: dict[str, float] = {}  # By pending task: since when its node could have taken it.
        self._next_wake: dict[str, float] = {}
        self._operations = self.watch(dispatcher.operations, lambda operation: [operation.spec.target])
        self._of_target = self._operations.index("target", lambda operation: [operation.spec.target])
        self._tasks = self.watch(dispatcher.tasks, self._target_of)
        self._tasks.listen(self._task_changed)
        self._nodes = self.watch(
            hub.informers.of(FLEET_NODES),
            self._targets_on,
            when=lambda node: (node.metadata.uid, node.ready, node.deleting),
        )

    async def reconcile(self, key: str) -> float | None:
        delays = [await self._clean_up(operation) for operation in self._of_target[key] if operation.ended]
        waiting = sorted(
            (operation for operation in self._of_target[key] if not operation.ended), key=self._run_order
        )
        if waiting:
            delays.append(await self._advance(waiting[0]))
        for operation in waiting[1:]:
            await self._keep_waiting(operation, waiting[0])
        return min((delay for delay in delays if delay is not None), default=None)

    def _run_order(self, operation: Operation) -> tuple[object, ...]:
        busy = any(not task.ended for task in self._tasks_of(operation))
        return operation.phase != "Running", not busy, operation.metadata.creation_timestamp, operation.name

    def _tasks_of(self, operation: Operation) -> list[NodeTask]:
        return self._dispatcher.of_operation[operation.metadata.uid]

    async def _keep_waiting(self, operation: Operation, running: Operation) -> None:
        if operation.spec.cancel or operation.deleting:
            await self._end_unstarted(operation, "cancelled before it started")
        elif operation.status.phase in (None, "Pending"):
            message = f"waiting for the operation {running.name}"
            uids = planner.pinned_node_uids(operation, self._nodes.get)
            status = replace(
                operation.status, phase="Pending", reason=reasons.TARGET_BUSY, message=message, node_uids=uids
            )
            await self._operations.update_status(operation, status)

    async def _end_unstarted(self, operation: Operation, message: str) -> None:
        """Ends an operation that is not running. A rejected retry keeps the earlier phase."""
        status = operation.status
        phase = status.phase if status.phase in ("Failed", "Cancelled") else "Cancelled"
        ended = status.end_time or timestamp(micro=True)
        status = replace(
            status, phase=phase, reason="", message=message, retry=operation.spec.retry, end_time=ended
        )
        await self._operations.update_status(operation, status)

    async def _start(self, operation: Operation) -> Operation | None:
        if operation.spec.cancel or operation.deleting:
            await self._end_unstarted(operation, "cancelled before it started")
            return None
        if newer := operation.superseded_by(self._of_target[operation.spec.target]):
            await self._end_unstarted(operation, f"it cannot be retried, since {newer.name} has run after it")
            return None
        operation = await self._operations.add_finalizers(operation, OPERATION_FINALIZER)
        status = replace(
            operation.status,
            phase="Running",
            reason="",
            retry=operation.spec.retry,
            node_uids=planner.pinned_node_uids(operation, self._nodes.get),
            start_time=timestamp(micro=True),
            end_time=None,
        )
        # The first step's status goes into the same write. Its tasks are created only once that has succeeded.
        first = planner.decide(
            replace(operation, status=status), self._tasks_of(operation), self._nodes.get, clock.now(), {}
        )
        return await self._operations.update_status(
            operation, first.status if first.status.phase == "Running" else status
        )

    async def _advance(self, operation: Operation) -> float | None:
        if operation.phase != "Running":
            if (started := await self._start(operation)) is None:
                return None
            operation = started
        tasks = self._tasks_of(operation)
        update = planner.decide(operation, tasks, self._nodes.get, clock.now(), self._pending_seconds(tasks))
        await map_concurrently(lambda ending: self._dispatcher.end(*ending), update.end)
        await map_concurrently(lambda task: self._tasks.update(task, {"spec": {"cancel": True}}), update.stop)
        await map_concurrently(partial(self._create_task, operation), update.start)
        must_repeat = await self._wake(self._tasks_of(operation))
        if update.status.phase == "Running" and self._bus.up_since is None:
            message = "waiting: the hub is not connected to NATS"
            update.status = replace(update.status, reason=reasons.NATS_DISCONNECTED, message=message)
            must_repeat = True
        await self._operations.update_status(operation, update.status)
        return (
            min(update.requeue_after or WAKE_SECONDS, WAKE_SECONDS) if must_repeat else update.requeue_after
        )

    async def _create_task(self, operation: Operation, attempt: planner.NewAttempt) -> None:
        """The name is deterministic, so one attempt cannot get two tasks."""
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
        """Wakes the nodes that have a task to take or to stop. Returns whether there are any."""
        to_wake = [task for task in tasks if not task.ended and (task.phase == "Pending" or task.spec.cancel)]
        now = clock.monotonic()
        for task in to_wake:
            node = self._nodes.get(task.spec.node)
            if node and node.spec.public_key and self._next_wake.get(task.name, 0) <= now:
                self._next_wake[task.name] = now + WAKE_SECONDS / 2
                await self._bus.wake(node.spec.public_key)
        return bool(to_wake)

    def _pending_seconds(self, tasks: Sequence[NodeTask]) -> dict[str, float]:
        """How long each pending task has waited, counting only while NATS is connected and its node is idle."""
        now, waited = clock.monotonic(), {}
        for task in (task for task in tasks if task.phase == "Pending"):
            node, others = self._nodes.get(task.spec.node), self._dispatcher.active_on[task.spec.node_uid]
            if node and node.ready and any(other.phase == "Running" for other in others):
                self._idle_since[task.name] = now
            waited[task.name] = now - max(
                self._idle_since.setdefault(task.name, now), self._bus.up_since or now
            )
        return waited

    async def _clean_up(self, operation: Operation) -> float | None:
        for task in self._tasks_of(operation):
            if task.phase == "Pending":  # Its creation seemed to fail, and it appeared only after the end.
                await self._dispatcher.end(task, "Cancelled", reasons.CANCELLED, "the operation had ended")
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
            target
            for task in self._dispatcher.active_on[node.metadata.uid]
            for target in self._target_of(task)
        ]

    def _task_changed(self, old: NodeTask | None, new: NodeTask | None) -> None:
        if old and (new is None or new.phase != "Pending"):
            self._idle_since.pop(old.name, None)
            self._next_wake.pop(old.name, None)
