"""`muster operation describe`."""

from muster.cli.operation.flags import OperationOptions
from muster.cli.options import Commands, command
from muster.cli.output import Table, say


def register(verbs: Commands) -> None:
    command(verbs, "describe", describe, "muster operation describe edge-create-1")


async def describe(options: OperationOptions) -> None:
    """Show an operation's steps, and every attempt at them."""
    from muster.admin.nodes.operations import get_operation, watch_operation
    from muster.cli.connect import hub_client
    from muster.cli.operation.age import age

    async with (
        hub_client(options) as hub,
        watch_operation(hub, await get_operation(hub, options.name)) as watch,
    ):
        operation, tasks = watch.operation, watch.tasks
    facts = {"Name": operation.name, "Target": operation.spec.target, "Phase": operation.phase}
    Table().print(
        [f"{name}:", value]
        for name, value in (facts | {"Message": operation.status.message}).items()
        if value
    )
    rows: list[list[object]] = [["STEP", "ACTION", "NODE", "ATTEMPT", "PHASE", "TOOK", "MESSAGE"]]
    for step in operation.spec.steps:
        rows += [
            [
                step.name,
                step.action,
                task.spec.node,
                task.spec.attempt,
                task.phase,
                age(task.status.start_time, task.status.end_time),
                task.status.message,
            ]
            for task in tasks
            if task.spec.step == step.name
        ] or [[step.name, step.action, ",".join(step.nodes[:3]) + (",..." if step.nodes[3:] else "")]]
    say("")
    Table().print(rows)
