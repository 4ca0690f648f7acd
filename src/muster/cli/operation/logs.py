"""`muster operation logs`."""

import sys
from typing import TYPE_CHECKING

from muster.cli.operation.flags import OperationOptions
from muster.cli.options import Commands, command, count, option, text
from muster.cli.output import note
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.operation import NodeTask, Operation


def register(verbs: Commands) -> None:
    examples = """
        muster operation logs edge-create-1 --follow
        muster operation logs edge-create-1 --step init --node n1 --offset 2048
    """
    command(verbs, "logs", logs, examples)


class LogsOptions(OperationOptions):
    step: str | None = option("--step", type=text, help="only this step")
    node: str | None = option("--node", type=text, help="only this node")
    attempt: int | None = option("--attempt", type=count, metavar="N", help="only this attempt")
    offset: int = option("--offset", type=count, default=0, metavar="BYTES", help="where to start in one log")
    follow: bool = option(
        "-f", "--follow", action="store_true", help="keep printing until the operation ends"
    )


async def logs(options: LogsOptions) -> None:
    """Print the logs of an operation's steps.

    They are read from the nodes, through NATS, so a node that is unreachable has none to show.
    """
    from muster.admin.nodes.operation_logs import LogCursor, log_reader
    from muster.admin.nodes.operations import get_operation, watch_operation
    from muster.bus.link import NoReply
    from muster.cli.connect import hub_client
    from muster.cli.operation.log_output import copy_new_output, follow_logs, log_writer
    from muster.cli.operation.progress import await_update

    shown, missed = set[str](), 0
    async with (
        hub_client(options) as hub,
        watch_operation(hub, await get_operation(hub, options.name)) as watch,
        log_reader(hub) as reader,
    ):
        _check_choice(options, watch.operation, watch.tasks)
        while True:
            ended = watch.operation.ended
            unread = [task for task in watch.tasks if task.name not in shown and _is_chosen(options, task)]
            if unread:
                task = unread[0]
                shown.add(task.name)
                note(f"==> {task.spec.step} on {task.spec.node}, attempt {task.spec.attempt}")
                cursor = LogCursor(task, offset=options.offset)
                try:
                    if options.follow:
                        await follow_logs(reader, watch, [(cursor, log_writer(sys.stdout))])
                    else:
                        await copy_new_output(reader, cursor, log_writer(sys.stdout))
                except NoReply as error:
                    note(str(error))
                    missed += 1
                if not cursor.found and task.ended:
                    note("The node no longer has this log.")
            elif options.follow and not ended:
                await await_update(watch)
            else:
                break
    if missed:
        raise MusterError(f"{missed} of {len(shown)} logs could not be read")
    if not shown:
        note("No such attempt has started on a node.")


def _is_chosen(options: LogsOptions, task: "NodeTask") -> bool:
    spec = task.spec
    wanted = (options.step, spec.step), (options.node, spec.node), (options.attempt, spec.attempt)
    return bool(task.status.start_time) and all(choice in (None, value) for choice, value in wanted)


def _check_choice(options: LogsOptions, operation: "Operation", tasks: "list[NodeTask]") -> None:
    steps = [step for step in operation.spec.steps if options.step in (None, step.name)]
    if not steps:
        raise UsageError(f"{operation.name} has no step {options.step}; see `muster operation describe`")
    if options.node and not any(options.node in step.nodes for step in steps):
        raise UsageError(f"{options.step or operation.name} does not run on {options.node}")
    if options.offset and sum(_is_chosen(options, task) for task in tasks) != 1:
        raise UsageError("--offset is for one log; choose it with --step, --node and --attempt")
