"""The machines, and one machine with its operations."""

from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.pages import operations
from muster.dashboard.rows import Row


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        name = m.link(row.name, "nodes", row.name)
        return [name, m.badge(row.state), *(row.columns or ("", "", "")), m.message(row.note)]

    cache, header = session.store.nodes, ["Name", "State", "Address", "System", "Cluster", ""]
    if_empty = m.empty("No machine has been enrolled.", "muster node token")
    return m.list_page(
        "Nodes", cache, listing(session, "nodes", cache.rows.values(), header, cells, if_empty)
    )


async def show(session: PageSession, name: str) -> Page:
    store = session.store
    row = store.nodes.rows.get(name)
    node = row.data if row else None
    if row is None or node is None:
        return m.not_found_page(store.nodes, name, "Nodes")
    host, labels = node.status.host, node.metadata.labels
    details: dict[str, Content] = {
        "Host name": host.hostname,
        "Address": host.ip,
        "System": row.columns[1],
        "Kernel": host.kernel_version,
        "CPUs": host.cpus or None,
        "Memory": m.gibibytes(host.memory),
        "Storage": m.gibibytes(host.storage),
        "Cluster": row.columns[2],
        "Agent": host.agent_build or host.agent_version,
        "Commands": "allowed" if host.allow_exec else "not allowed",
        "Enrolled": m.relative_time(row.created),
    }
    tag_lists: dict[str, Content] = {
        "Labels": m.tags(labels, "nodes") if labels else None,
        "Interfaces": [h("span.tag", f"{ip.interface} {ip.address}") for ip in host.addresses],
    }
    node_operations = [
        operation for operation in store.operations.rows.values() if name in (operation.data or ())
    ]
    body = [
        m.heading(name, m.badge(row.state), under="Nodes"),
        m.row_notice(row),
        m.card("Details", m.fields(details), m.fields(tag_lists, wide=True)),
        m.card(
            "Operations",
            m.when_loaded(
                store.operations, operations.operation_list(session, node_operations, "operations.")
            ),
        ),
        m.conditions(node.status.conditions),
    ]
    return Page(name, body)
