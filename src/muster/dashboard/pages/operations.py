"""The operations, and one operation with its steps and the live log of a task."""

from collections.abc import Collection

from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, NodeTask, Operation
from muster.dashboard import markup as m
from muster.dashboard.feeds import Feed
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Element, Page, h
from muster.dashboard.rows import TONES, Row, task_row
from muster.dashboard.tail import Tail
from muster.dashboard.visit import Visit


async def show_all(visit: Visit) -> Page:
    feed = visit.store.operations
    return m.list_page("Operations", feed, listed(visit, feed.rows.values()))


def listed(visit: Visit, rows: Collection[Row], prefix: str = "") -> Content:
    def cells(row: Row) -> list[Content]:
        name, facts = m.link(row.name, "operations", row.name), row.facts or ("", "", "")
        return [name, m.badge(row.state), *facts, m.when(row.created), m.message(row.note)]

    header = ["Name", "State", "Type", "Target", "Steps", "Made", ""]
    nothing = m.empty("No operation has run.")
    return listing(visit, "operations", rows, header, cells, nothing, order="newest", prefix=prefix)


async def show(visit: Visit, name: str) -> Page:
    store = visit.store
    row = store.operations.rows.get(name)
    operation = await store.fetch(OPERATIONS, row) if row else None
    if row is None or operation is None:
        return m.missing(store.operations, name, "Operations")
    own = f"{OPERATION_LABEL}={operation.metadata.uid}"
    tasks = visit.follow(
        "tasks", own, lambda: Feed(store.client, TASKS, task_row, visit.changed.set, labels=own)
    )
    details: dict[str, Content] = {
        "Type": operation.spec.type,
        "Target": operation.spec.target,
        "Started": m.when(operation.status.start_time),
        "Ended": m.when(operation.status.end_time),
    }
    body = [
        m.heading(name, m.badge(row.state), under="Operations"),
        m.remark(row, operation.status.message),
        m.card("Steps", m.facts(details), _steps(operation)),
        _log(visit, operation, tasks),
        _tasks(visit, tasks),
    ]
    return Page(name, body)


def _steps(operation: Operation) -> Element:
    begun = {each.name: each for each in operation.status.steps}
    items = []
    for step in operation.spec.steps:
        status = begun.get(step.name)
        state, wanted = status.phase if status else "Pending", len(step.nodes) if step.run_on == "All" else 1
        item = h(
            f"li.stage.{TONES[state]}",
            h("div.track", h("span.stop"), aria_hidden="true"),
            h("h3", step.name),
            m.badge(state),
            h(
                "p.muted",
                f"{step.action}, {status.succeeded if status else 0:,} of {m.counted(wanted, 'node')}",
            ),
            key=step.name,
        )
        items.append(item)
    return h("ol.stages", items)


def _log(visit: Visit, operation: Operation, tasks: Feed[NodeTask]) -> Element | None:
    """The chosen task's, or else that of the furthest step: where it runs, or where it has failed."""
    steps = {step.name: at for at, step in enumerate(operation.spec.steps)}
    begun = sorted((x for x in tasks.objects() if x.phase != "Pending"), key=lambda x: x.spec.node)
    chosen = next((x for x in tasks.objects() if x.name == visit.get("task")), None)
    task = chosen or max(
        begun,
        key=lambda x: (steps.get(x.spec.step, 0), not x.ended, x.spec.attempt, x.phase == "Failed"),
        default=None,
    )
    if task is None:
        return None
    spec, uid = task.spec, task.metadata.uid
    tail = visit.follow("log", uid, lambda: Tail(visit.store.client, task, visit.changed.set))
    tail.task = task
    command = f"muster operation logs {spec.operation} --step {spec.step} --node {spec.node}"
    pane = {"role": "log", "aria_label": "Output", "data_tail": "", "data_reveal": uid if chosen else None}
    return m.card(
        "Log",
        m.notice(tail.problem) if tail.problem else None,
        h("pre.code", tail.text, tabindex=0, key=uid, **pane),
        h("p.more", "This is its end. For all of it: ", h("code", command)) if tail.cut else None,
        beside=h(
            "span.title",
            m.muted(f"{spec.step} on {spec.node}, attempt {spec.attempt}"),
            h("a", "Follow the operation", href=visit.but({"task": ""})) if chosen else None,
        ),
    )


def _tasks(visit: Visit, tasks: Feed[NodeTask]) -> Element:
    def cells(row: Row) -> list[Content]:
        task: NodeTask = row.kept
        return [
            task.spec.step,
            m.link(task.spec.node, "nodes", task.spec.node),
            task.spec.attempt,
            m.badge(row.state),
            m.when(task.status.start_time),
            h("a", "Log", href=visit.but({"task": row.name}), aria_label=f"Log of {' on '.join(row.facts)}"),
            m.message(row.note),
        ]

    header = ["Step", "Node", "Attempt", "State", "Started", "", ""]
    rows, nothing = [row for row in tasks.rows.values() if row.kept], m.empty("No task has begun.")
    body = listing(visit, "tasks", rows, header, cells, nothing, order="newest", prefix="tasks.")
    return m.card("Tasks", m.with_problems(tasks, body))
