"""The operations, and one operation with its steps and the live log of a task."""

import shlex
from collections.abc import Collection

from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, NodeTask, Operation
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.log_tail import LogTail
from muster.dashboard.page_session import PageSession
from muster.dashboard.row_cache import RowCache
from muster.dashboard.rows import TONES, Row, task_row
from muster.text import counted


async def show_all(session: PageSession) -> Page:
    cache = session.store.operations
    return m.list_page("Operations", cache, operation_list(session, cache.rows.values()))


def operation_list(session: PageSession, rows: Collection[Row], prefix: str = "") -> Content:
    def cells(row: Row) -> list[Content]:
        name, columns = m.link(row.name, "operations", row.name), row.columns or ("", "", "")
        return [name, m.badge(row.state), *columns, m.relative_time(row.created), m.message(row.note)]

    header = ["Name", "State", "Type", "Target", "Steps", "Created", ""]
    if_empty = m.empty("No operation has run.")
    return listing(session, "operations", rows, header, cells, if_empty, order="newest", prefix=prefix)


async def show(session: PageSession, name: str) -> Page:
    store = session.store
    row = store.operations.rows.get(name)
    operation = await store.fetch(OPERATIONS, row) if row else None
    if row is None or operation is None:
        return m.not_found_page(store.operations, name, "Operations")
    selector = f"{OPERATION_LABEL}={operation.metadata.uid}"
    tasks = session.run_in_background(
        "tasks",
        selector,
        lambda: RowCache(store.client, TASKS, task_row, session.changed.set, labels=selector),
    )
    details: dict[str, Content] = {
        "Type": operation.spec.type,
        "Target": operation.spec.target,
        "Started": m.relative_time(operation.status.start_time),
        "Ended": m.relative_time(operation.status.end_time),
    }
    body = [
        m.heading(name, m.badge(row.state), under="Operations"),
        m.row_notice(row, operation.status.message),
        m.card("Steps", m.fields(details), _steps(operation)),
        _log(session, operation, tasks),
        _tasks(session, tasks),
    ]
    return Page(name, body)


def _steps(operation: Operation) -> Element:
    statuses = {reported.name: reported for reported in operation.status.steps}
    items = []
    for step in operation.spec.steps:
        status = statuses.get(step.name)
        state, wanted = status.phase if status else "Pending", len(step.nodes) if step.run_on == "All" else 1
        item = h(
            f"li.stage.{TONES[state]}",
            h("div.track", h("span.stop"), aria_hidden="true"),
            h("h3", step.name),
            m.badge(state),
            h(
                "p.muted",
                f"{step.action}, {status.succeeded if status else 0:,} of {counted(wanted, 'node')}",
            ),
            h("code", shlex.join(map(str, command)))
            if isinstance(command := step.parameters.get("command"), list)
            else None,
            key=step.name,
        )
        items.append(item)
    return h("ol.stages", items)


def _log(session: PageSession, operation: Operation, tasks: RowCache[NodeTask]) -> Element | None:
    """The log of the chosen task, or else of the furthest step, on a node where it runs or has failed."""
    steps = {step.name: index for index, step in enumerate(operation.spec.steps)}
    started = sorted(
        (task for task in tasks.objects() if task.phase != "Pending"), key=lambda task: task.spec.node
    )
    chosen = next((task for task in tasks.objects() if task.name == session.parameter("task")), None)
    task = chosen or max(
        started,
        key=lambda task: (
            steps.get(task.spec.step, 0),
            not task.ended,
            task.spec.attempt,
            task.phase == "Failed",
        ),
        default=None,
    )
    if task is None:
        return None
    spec, uid = task.spec, task.metadata.uid
    tail = session.run_in_background(
        "log", uid, lambda: LogTail(session.store.client, task, session.changed.set)
    )
    tail.task = task
    command = f"muster operation logs {spec.operation} --step {spec.step} --node {spec.node}"
    pane = {"role": "log", "aria_label": "Output", "data_tail": "", "data_reveal": uid if chosen else None}
    return m.card(
        "Log",
        m.notice(tail.problem) if tail.problem else None,
        h("pre.code", tail.text, tabindex=0, key=uid, **pane),
        h("p.more", "Only the end is shown. For the whole log: ", h("code", command))
        if tail.truncated
        else None,
        beside=h(
            "span.title",
            m.muted(f"{spec.step} on {spec.node}, attempt {spec.attempt}"),
            h("a", "Follow the operation", href=session.address_with({"task": ""})) if chosen else None,
        ),
    )


def _tasks(session: PageSession, tasks: RowCache[NodeTask]) -> Element:
    def cells(row: Row) -> list[Content]:
        task: NodeTask = row.data
        return [
            task.spec.step,
            m.link(task.spec.node, "nodes", task.spec.node),
            task.spec.attempt,
            m.badge(row.state),
            m.relative_time(task.status.start_time),
            h(
                "a",
                "Log",
                href=session.address_with({"task": row.name}),
                aria_label=f"Log of {' on '.join(row.columns)}",
            ),
            m.message(row.note),
        ]

    header = ["Step", "Node", "Attempt", "State", "Started", "", ""]
    rows, if_empty = [row for row in tasks.rows.values() if row.data], m.empty("No task has started.")
    body = listing(session, "tasks", rows, header, cells, if_empty, order="newest", prefix="tasks.")
    return m.card("Tasks", m.when_loaded(tasks, body))
