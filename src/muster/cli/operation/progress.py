"""Prints an operation's steps as they run."""

from contextlib import suppress

from muster import clock
from muster.admin.nodes.operations import OperationWatch, watch_operation
from muster.api.operation import Operation, StepStatus
from muster.api.reasons import operation as reasons
from muster.cli.output import note, say
from muster.errors import MusterError
from muster.kube.client import Client

HINT_AFTER_SECONDS = 10
_WAITING = (reasons.TARGET_BUSY, reasons.NATS_DISCONNECTED)


async def show_progress(hub: Client, operation: Operation, timeout: float | None = None) -> Operation:
    """Prints a line whenever a step changes, until the operation ends. Raises unless it has succeeded."""
    name, shown = operation.name, dict[str, str]()

    def show(topic: str, line: str) -> None:
        if shown.get(topic) != line:
            shown[topic] = line
            say(line)

    try:
        async with clock.timeout(timeout), watch_operation(hub, operation) as watch:
            while True:
                operation = watch.operation
                if operation.phase != "Pending":
                    for number, step in enumerate(operation.status.steps, 1):
                        show(step.name, f"[{number}/{len(operation.spec.steps)}] {_step_line(step)}")
                if operation.status.reason in _WAITING and not operation.ended:
                    show("", operation.status.message.capitalize())
                if operation.ended:
                    break
                await await_update(watch)
    except TimeoutError:
        raise MusterError(
            f"{name} is still running; follow it with `muster operation logs {name} -f`"
        ) from None
    if operation.phase != "Succeeded":
        raise MusterError(
            f"{name} {'failed' if operation.phase == 'Failed' else 'was cancelled'}: {operation.status.message}\n"
            f"See `muster operation logs {name}`; `muster operation retry {name}` resumes it."
        )
    return operation


def _step_line(step: StepStatus) -> str:
    return f"{step.name}: " + ("done" if step.phase == "Succeeded" else step.message)


async def await_update(watch: OperationWatch) -> None:
    """Waits for the next change, with a hint if the hub seems not to be running."""
    if watch.operation.status.phase is not None:
        return await watch.wait_for_change()
    with suppress(TimeoutError):
        async with clock.timeout(HINT_AFTER_SECONDS):
            return await watch.wait_for_change()
    note("The hub has not started the operation yet; is `muster hub` running?")
    return await watch.wait_for_change()
