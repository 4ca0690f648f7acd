"""`muster operation list`."""

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import Table, note


def register(verbs: Commands) -> None:
    examples = """
        muster operation list
        muster operation list --target cluster/edge
    """
    command(verbs, "list", list_operations, examples)


class ListOptions(HubOptions):
    target: str | None = option("--target", type=text, help="only those of this target, such as node/n1")


async def list_operations(options: ListOptions) -> None:
    """List operations, the newest last."""
    from muster.api.operation import OPERATIONS
    from muster.cli.connect import hub_client
    from muster.cli.operation.age import age

    async with hub_client(options) as hub:
        operations = await hub.list(OPERATIONS)
    chosen = [operation for operation in operations if options.target in (None, operation.spec.target)]
    if not chosen:
        return note("There are no operations.")
    chosen.sort(
        key=lambda operation: (operation.metadata.creation_timestamp, operation.status.start_time or "~")
    )
    rows = [
        [
            operation.name,
            operation.spec.target,
            operation.spec.type,
            operation.phase,
            f"{sum(step.phase == 'Succeeded' for step in operation.status.steps)}/{len(operation.spec.steps)}",
            age(operation.metadata.creation_timestamp),
            operation.status.message[:100],
        ]
        for operation in chosen
    ]
    return Table().print([["NAME", "TARGET", "TYPE", "PHASE", "STEPS", "AGE", "MESSAGE"], *rows])
