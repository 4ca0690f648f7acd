"""A release's pods and events on one cluster, and one pod with its log. They are read through the gateway."""

from collections.abc import Sequence
from contextlib import aclosing

from muster.admin.access import release_pods
from muster.admin.access.gateway import cluster_access
from muster.admin.access.logs import LogRequest, LogSource, log_lines
from muster.admin.access.release_pods import EVENTS, PODS, ContainerStatus, Event, Pod
from muster.api.cluster import check_label_name
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import Loading, PageSession
from muster.dashboard.rows import Row
from muster.text import as_displayed

REFRESH_SECONDS = 3
MAX_EVENTS, LOG_LINES, LOG_BYTES = 50, 1000, 256 << 10
_STARTING = "ContainerCreating", "PodInitializing"


async def show_release_on(session: PageSession, namespace: str, name: str, _: str, cluster: str) -> Page:
    hub = session.store.client

    async def read() -> tuple[list[Pod], list[Event]]:
        check_label_name(name, "release")
        (delivered,) = await release_pods.delivered_to(hub, name, namespace, [cluster])
        async with cluster_access(hub) as access:
            client = access.client(cluster)
            running = await release_pods.read_running(
                client, await release_pods.objects_of(hub, name, namespace, delivered)
            )
            return running.pods, await release_pods.read_events(client, running)

    def cells(row: Row) -> list[Content]:
        return [
            m.link(row.name, "clusters", cluster, "pods", row.namespace, row.name),
            m.badge(row.state),
            *row.columns,
            m.message(row.note),
        ]

    loading, title = session.load("pods", cluster, read, REFRESH_SECONDS), f"{name} on {cluster}"
    body: Content = _waiting(loading)
    if loading.value:
        pods, events = loading.value
        header, if_empty = ["Name", "State", "Restarts", "Node", ""], m.empty("It has no pods here.")
        body = [
            m.card(
                "Pods",
                listing(session, "pods", list(map(_pod_row, pods)), header, cells, if_empty, prefix="pods."),
            ),
            _events(events),
        ]
    links = [m.link("The release", "releases", namespace, name), m.link("The cluster", "clusters", cluster)]
    return Page(title, [m.heading(title, links, under="Releases"), body])


async def show(session: PageSession, cluster: str, _: str, namespace: str, name: str) -> Page:
    hub = session.store.client

    async def read() -> tuple[Pod, list[Event]]:
        async with cluster_access(hub) as access:
            pod = await access.client(cluster).get(PODS, name, namespace)
            events = await access.client(cluster).list(
                EVENTS, namespace, fields=f"involvedObject.uid={pod.metadata.uid}"
            )
            return pod, sorted(events, key=lambda event: event.time)

    loading, where = session.load("pod", name, read, REFRESH_SECONDS), m.link(cluster, "clusters", cluster)
    if loading.value is None:
        return Page(name, [m.heading(name, where, under="Clusters"), _waiting(loading)])
    pod, events = loading.value
    row, statuses = _pod_row(pod), {status.name: status for status in pod.statuses}
    lines: list[tuple[str, list[Content]]] = [
        (x.name, [x.name, x.image, status.restart_count, m.message(_container_note(status))])
        for x in (*pod.spec.init_containers, *pod.spec.containers)
        for status in [statuses.get(x.name) or ContainerStatus(x.name)]
    ]
    body = [
        m.heading(name, m.badge(row.state), m.muted(f"in {namespace} on ", where), under="Clusters"),
        m.row_notice(row),
        m.card("Containers", m.table(["Name", "Image", "Restarts", ""], lines)),
        _events(events),
        _log(session, cluster, pod),
    ]
    return Page(name, body)


def _waiting(loading: Loading[tuple[Pod, list[Event]]] | Loading[tuple[list[Pod], list[Event]]]) -> Element:
    return (
        m.notice(f"It cannot be read: {loading.problem}", "bad")
        if loading.problem
        else m.notice("Asking the cluster…", "busy")
    )


def _pod_row(pod: Pod) -> Row:
    unready = [status for status in pod.statuses if not status.ready]
    waiting = [status.state["waiting"].get("reason") for status in unready if "waiting" in status.state]
    if pod.deleting or pod.status.phase in ("Succeeded", "Failed"):
        state = "Deleting" if pod.deleting else pod.status.phase
    elif any(reason not in _STARTING for reason in waiting):
        state = "Failed"
    else:
        state = ("Not ready" if unready else "Ready") if pod.status.phase == "Running" else "Pending"
    conditions = (str(x.get("message", "")) for x in pod.status.conditions if x.get("status") == "False")
    note = (
        ""
        if state in ("Ready", "Succeeded")
        else next(filter(None, [*map(_container_note, unready), *conditions]), "")
    )
    columns = str(sum(status.restart_count for status in pod.statuses)), pod.spec.node_name
    return Row(
        pod.name,
        state,
        note,
        columns,
        namespace=pod.metadata.namespace,
        created=pod.metadata.creation_timestamp or "",
    )


def _container_note(status: ContainerStatus) -> str:
    state = status.state.get("waiting") or status.state.get("terminated") or {}
    code = f"exit code {state['exitCode']}" if state.get("exitCode") else ""
    return ": ".join(str(part) for part in (state.get("reason"), code, state.get("message")) if part)


def _events(events: Sequence[Event]) -> Element:
    lines: list[tuple[str, list[Content]]] = [
        (
            x.key,
            [
                f"{x.involved_object.kind} {x.involved_object.name}",
                m.relative_time(x.time),
                h(f"span.state.{'warn' if x.type == 'Warning' else 'idle'}", x.reason),
                m.message(x.text),
            ],
        )
        for x in reversed(events[-MAX_EVENTS:])
    ]
    return m.card(
        "Events",
        m.table(["Object", "Last seen", "Reason", ""], lines)
        if lines
        else m.empty("There are no recent events."),
    )


def _log(session: PageSession, cluster: str, pod: Pod) -> Element | None:
    """That of the chosen container, or else of the first that is not ready."""
    names = [status.name for status in sorted(pod.statuses, key=lambda status: status.ready)]
    if not names:
        return None
    chosen = session.parameter("container") if session.parameter("container") in names else names[0]
    source, previous = (
        LogSource(cluster, pod.metadata.namespace, pod.name, chosen),
        bool(session.parameter("previous")),
    )

    async def read() -> str:
        data, request = bytearray(), LogRequest(tail=LOG_LINES, previous=previous)
        async with (
            cluster_access(session.store.client) as access,
            aclosing(log_lines(access.client(cluster), source, request)) as lines,
        ):
            async for line in lines:
                data += line + b"\n"
                del data[:-LOG_BYTES]
        return as_displayed(data.decode(errors="replace"))

    loading = session.load("log", (source, previous), read, REFRESH_SECONDS)
    choices = [
        m.dropdown("Container", "container", {x: x for x in sorted(names)}, chosen),
        m.dropdown("Run", "previous", {"": "Current", "true": "Previous"}, "true" * previous),
    ]
    pane = h("pre.code", loading.value, tabindex=0, role="log", aria_label="Output", data_tail="", key=chosen)
    return m.card(
        "Log", m.notice(loading.problem) if loading.problem else pane, beside=h("span.title", choices)
    )
