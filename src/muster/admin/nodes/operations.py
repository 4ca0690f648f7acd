"""Watches, cancels and retries operations."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from muster.api.meta import Json
from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, NodeTask, Operation
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause


async def get_operation(hub: Client, name: str) -> Operation:
    operation = await hub.find(OPERATIONS, name)
    if operation is None:
        raise MusterError(f"there is no operation {name}; see `muster operation list`")
    return operation


async def tasks_of(hub: Client, operation: Operation) -> Sequence[NodeTask]:
    return await hub.list(TASKS, labels=f"{OPERATION_LABEL}={operation.metadata.uid}")


class OperationWatch:
    """An operation and its tasks, kept current by watches that survive a restart of the API server."""

    def __init__(self, hub: Client, operation: Operation) -> None:
        self._initial = operation
        self._operations = Informer(hub, OPERATIONS, name=operation.name)
        self._tasks = Informer(hub, TASKS, label=f"{OPERATION_LABEL}={operation.metadata.uid}")
        self._changed = asyncio.Event()
        self.informers = self._operations, self._tasks
        for informer in self.informers:
            informer.listen(lambda *_: self._changed.set())

    @property
    def operation(self) -> Operation:
        found = self._operations.get(self._initial.name)
        if found is None or found.metadata.uid != self._initial.metadata.uid:
            raise MusterError(f"the operation {self._initial.name} has been deleted")
        return found

    @property
    def tasks(self) -> list[NodeTask]:
        """Sorted by step, node and attempt."""
        order = {step.name: number for number, step in enumerate(self._initial.spec.steps)}
        return sorted(
            self._tasks, key=lambda task: (order.get(task.spec.step, 0), task.spec.node, task.spec.attempt)
        )

    def current(self, task: NodeTask) -> NodeTask:
        found = self._tasks.get(task.name)
        if found is None:
            raise MusterError(f"the task {task.name} has been deleted")
        return found

    async def wait_for_change(self, timeout: float | None = None) -> None:
        await pause(self._changed, timeout)


@asynccontextmanager
async def watch_operation(hub: Client, operation: Operation) -> AsyncIterator[OperationWatch]:
    watch = OperationWatch(hub, operation)
    running = [asyncio.create_task(informer.run()) for informer in watch.informers]
    try:
        for informer in watch.informers:
            while not informer.synced.is_set():
                if informer.error:
                    raise informer.error
                await asyncio.wait([waiting := asyncio.create_task(informer.synced.wait())], timeout=0.2)
                waiting.cancel()
        yield watch
    finally:
        for task in running:
            task.cancel()
        await asyncio.wait(running)


async def cancel(hub: Client, name: str, *, abandon: bool = False) -> Operation:
    def change(operation: Operation) -> Json:
        if operation.ended:
            raise MusterError(f"{name} has already ended: {operation.phase}")
        return {"cancel": True} | ({"abandon": True} if abandon else {})

    return await _edit(hub, name, change)


async def retry(hub: Client, name: str) -> Operation:
    others = await hub.list(OPERATIONS)

    def change(operation: Operation) -> Json:
        if operation.phase not in ("Failed", "Cancelled"):
            raise MusterError(
                f"{name} is {operation.phase}; only a failed or cancelled operation can be retried"
            )
        if newer := operation.superseded_by(others):
            raise MusterError(f"{name} cannot be retried, since {newer.name} has run after it")
        return {"retry": operation.status.retry + 1, "cancel": None, "abandon": None}

    return await _edit(hub, name, change)


async def _edit(hub: Client, name: str, change: Callable[[Operation], Json]) -> Operation:
    while True:
        operation = await get_operation(hub, name)
        with suppress(Conflict):
            return await hub.update(OPERATIONS, operation, {"spec": change(operation)})
