"""operation list, describe, logs, retry and cancel."""

import sys
from typing import TYPE_CHECKING

from muster.cli.options import Commands, LegacyOptions, Parser, add_hub, add_timeout, command, count, text
from muster.cli.output import Table, note, say
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.operation import NodeTask, Operation


def register(commands: Commands) -> None:
    summary = "See, follow, retry and cancel what the hub runs on nodes."
    group = commands.add_parser(
        "operation", help=summary, description=summary, epilog="examples:\n  muster operation list"
    )
    verbs = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    parser = command(
        verbs, "list", list_, "muster operation list\nmuster operation list --target cluster/edge"
    )
    parser.add_argument("--target", type=text, help="only those of this target, such as node/n1")
    add_hub(parser)

    _named(command(verbs, "describe", describe, "muster operation describe edge-create-1"))

    examples = """
        muster operation logs edge-create-1 --follow
        muster operation logs edge-create-1 --step init --node n1 --offset 2048
    """
    parser = _named(command(verbs, "logs", logs, examples))
    parser.add_argument("--step", type=text, help="only this step")
    parser.add_argument("--node", type=text, help="only this node")
    parser.add_argument("--attempt", type=count, metavar="N", help="only this attempt")
    parser.add_argument("--offset", type=count, default=0, metavar="BYTES", help="where to start in one log")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the operation ends")

    parser = _named(command(verbs, "retry", retry, "muster operation retry edge-create-1"))
    _add_waiting(parser, "2h")

    parser = _named(command(verbs, "cancel", cancel, "muster operation cancel edge-create-1"))
    parser.add_argument(
        "--force", action="store_true", help="do not wait for nodes to confirm; for a machine that is gone"
    )
    _add_waiting(parser, "2m")


def _named(parser: Parser) -> Parser:
    parser.add_argument("name", type=text, metavar="NAME", help="the operation")
    add_hub(parser)
    return parser


def _add_waiting(parser: Parser, timeout: str) -> None:
    parser.add_argument("--no-wait", dest="wait", action="store_false", help="return once it is asked for")
    add_timeout(parser, timeout)


async def list_(options: LegacyOptions) -> None:
    """List operations, the newest last."""
    from muster.api.operation import OPERATIONS
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import age

    async with hub_client(options) as hub:
        found = [each for each in await hub.list(OPERATIONS) if options.target in (None, each.spec.target)]
    if not found:
        return note("There are no operations.")
    rows = [
        [
            each.name,
            each.spec.target,
            each.spec.type,
            each.phase,
            f"{sum(step.phase == 'Succeeded' for step in each.status.steps)}/{len(each.spec.steps)}",
            age(each.metadata.creation_timestamp),
            each.status.message[:100],
        ]
        for each in sorted(
            found, key=lambda each: (each.metadata.creation_timestamp, each.status.start_time or "~")
        )
    ]
    return Table().print([["NAME", "TARGET", "TYPE", "PHASE", "STEPS", "AGE", "MESSAGE"], *rows])


async def describe(options: LegacyOptions) -> None:
    """Show an operation's steps, and every attempt at them."""
    from muster.admin.nodes.operations import following, get_operation
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import age

    async with hub_client(options) as hub, following(hub, await get_operation(hub, options.name)) as view:
        operation, tasks = view.operation, view.tasks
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


async def logs(options: LegacyOptions) -> None:
    """Print the logs of an operation's steps.

    They are read from the nodes, through NATS, so a node that is away has none to show.
    """
    from muster.admin.nodes.operation_logs import Cursor, log_reader
    from muster.admin.nodes.operations import following, get_operation
    from muster.bus.link import NoAnswer
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import await_change, copier, copy_news, follow_logs

    shown, missed = set[str](), 0
    async with (
        hub_client(options) as hub,
        following(hub, await get_operation(hub, options.name)) as view,
        log_reader(hub) as reader,
    ):
        _check_choice(options, view.operation, view.tasks)
        while True:
            ended = view.operation.ended
            if task := next((x for x in view.tasks if x.name not in shown and _is_chosen(options, x)), None):
                shown.add(task.name)
                note(f"==> {task.spec.step} on {task.spec.node}, attempt {task.spec.attempt}")
                cursor = Cursor(task, offset=options.offset)
                try:
                    if options.follow:
                        await follow_logs(reader, view, [(cursor, copier(sys.stdout))])
                    else:
                        await copy_news(reader, cursor, copier(sys.stdout))
                except NoAnswer as error:
                    note(str(error))
                    missed += 1
                if not cursor.found and task.ended:
                    note("The node no longer has this log.")
            elif options.follow and not ended:
                await await_change(view)
            else:
                break
    if missed:
        raise MusterError(f"{missed} of {len(shown)} logs could not be read")
    if not shown:
        note("No such attempt has begun on a node.")


def _is_chosen(options: LegacyOptions, task: "NodeTask") -> bool:
    spec = task.spec
    wanted = (options.step, spec.step), (options.node, spec.node), (options.attempt, spec.attempt)
    return bool(task.status.start_time) and all(choice in (None, value) for choice, value in wanted)


def _check_choice(options: LegacyOptions, operation: "Operation", tasks: "list[NodeTask]") -> None:
    steps = [step for step in operation.spec.steps if options.step in (None, step.name)]
    if not steps:
        raise UsageError(f"{operation.name} has no step {options.step}; see `muster operation describe`")
    if options.node and not any(options.node in step.nodes for step in steps):
        raise UsageError(f"{options.step or operation.name} does not run on {options.node}")
    if options.offset and sum(_is_chosen(options, task) for task in tasks) != 1:
        raise UsageError("--offset is for one log; choose it with --step, --node and --attempt")


async def retry(options: LegacyOptions) -> None:
    """Resume a failed or cancelled operation.

    It goes on at the step that did not finish, on the nodes where that has not succeeded.
    """
    from muster.admin.nodes import operations
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import show_progress

    async with hub_client(options) as hub:
        operation = await operations.retry(hub, options.name)
        if options.wait:
            await show_progress(hub, operation, options.timeout)
    say(f"{options.name} {'has succeeded' if options.wait else 'will be resumed'}.")


async def cancel(options: LegacyOptions) -> None:
    """Stop an operation: start nothing more, and end what is running.

    What has been done is not undone.
    """
    import asyncio

    from muster.admin.nodes import operations
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        operation = await operations.cancel(hub, options.name, abandon=options.force)
        if not options.wait:
            return say(f"{options.name} will be cancelled.")
        async with operations.following(hub, operation) as view:
            try:
                async with asyncio.timeout(options.timeout):
                    while not view.operation.ended:
                        await view.change()
            except TimeoutError:
                raise MusterError(
                    f"{options.name} has not stopped yet ({view.operation.status.message or 'the hub is silent'}).\n"
                    "If a node is gone for good, pass --force."
                ) from None
            return say(f"{options.name} has ended: {view.operation.phase}.")
