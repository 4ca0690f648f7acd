"""The machines, and one machine with its operations."""

from muster.api.node import FLEET_NODES
from muster.dashboard import markup as m
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Page, h
from muster.dashboard.pages import operations
from muster.dashboard.rows import Row
from muster.dashboard.visit import Visit


async def show_all(visit: Visit) -> Page:
    def cells(row: Row) -> list[Content]:
        name = m.link(row.name, "nodes", row.name)
        return [name, m.badge(row.state), *(row.facts or ("", "", "")), m.message(row.note)]

    feed, header = visit.store.nodes, ["Name", "State", "Address", "System", "Cluster", ""]
    nothing = m.empty("No machine has been enrolled.", "muster node token")
    return m.list_page("Nodes", feed, listing(visit, "nodes", feed.rows.values(), header, cells, nothing))


async def show(visit: Visit, name: str) -> Page:
    store = visit.store
    row = store.nodes.rows.get(name)
    node = await store.fetch(FLEET_NODES, row) if row else None
    if row is None or node is None:
        return m.missing(store.nodes, name, "Nodes")
    host, labels = node.status.host, node.metadata.labels
    details: dict[str, Content] = {
        "Host name": host.hostname,
        "Address": host.ip,
        "System": row.facts[1],
        "Kernel": host.kernel_version,
        "CPUs": host.cpus or None,
        "Memory": m.size(host.memory),
        "Storage": m.size(host.storage),
        "Cluster": row.facts[2],
        "Agent": host.agent_version,
        "Commands": "allowed" if host.allow_exec else "not allowed",
        "Enrolled": m.when(row.created),
    }
    marks: dict[str, Content] = {
        "Labels": m.tags(labels, "nodes") if labels else None,
        "Interfaces": [h("span.tag", f"{each.interface} {each.address}") for each in host.addresses],
    }
    own = [each for each in store.operations.rows.values() if name in (each.kept or ())]
    body = [
        m.heading(name, m.badge(row.state), under="Nodes"),
        m.remark(row),
        m.card("Details", m.facts(details), m.facts(marks, wide=True)),
        m.card("Operations", m.with_problems(store.operations, operations.listed(visit, own, "operations."))),
        m.conditions(node.status.conditions),
    ]
    return Page(name, body)
