"""The add-ons, and one add-on on each of its clusters."""

from collections import defaultdict

from muster.api.addon import ClusterManagementAddOn
from muster.dashboard import markup as m
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Page
from muster.dashboard.rows import Row
from muster.dashboard.visit import Visit


async def show_all(visit: Visit) -> Page:
    store = visit.store
    installed: dict[str, list[Row]] = defaultdict(list)
    for row in store.addons.rows.values():
        installed[row.name].append(row)
    rows = []
    for name in sorted(installed.keys() | store.offered.rows.keys()):
        counts, offered = m.tally(installed[name]), store.offered.rows.get(name)
        worst, about = next(iter(counts), "Not installed"), _description(offered.kept if offered else None)
        rows.append(Row(name, worst, about, kept=counts, created=offered.created if offered else ""))

    def cells(row: Row) -> list[Content]:
        share = m.progress(row.kept, row.kept.get("Available", 0))
        return [m.link(row.name, "addons", row.name), m.badge(row.state), share, m.message(row.note)]

    nothing = m.empty("The fleet has no add-ons.", "muster addon create NAME -f FILE")
    body = listing(visit, "add-ons", rows, ["Name", "Worst state", "Available clusters", ""], cells, nothing)
    return m.list_page("Add-ons", store.addons, [m.problems(store.offered), body])


async def show(visit: Visit, name: str) -> Page:
    store = visit.store
    offered = store.offered.rows.get(name)
    rows = [row for row in store.addons.rows.values() if row.name == name]
    if offered is None and not rows:
        return m.missing(store.offered, name, "Add-ons")
    management: ClusterManagementAddOn | None = offered.kept if offered else None
    rollouts: list[tuple[str, list[Content]]] = [
        (
            f"{each.namespace}/{each.name}/{found.type}",
            [
                m.link(each.name, "placements", each.namespace, each.name),
                found.reason,
                m.message(found.message),
            ],
        )
        for each in (management.status.install_progressions if management else [])
        for found in each.conditions
    ]

    def cells(row: Row) -> list[Content]:
        cluster = m.link(row.namespace, "clusters", row.namespace)
        return [cluster, m.badge(row.state), row.facts, m.message(row.note)]

    nothing = m.empty("No cluster has it.", f"muster addon enable {name}")
    clusters = listing(visit, "clusters", rows, ["Cluster", "State", "Template", ""], cells, nothing)
    body = [
        m.heading(name, m.muted(_description(management)), under="Add-ons"),
        m.card("Rollout", m.table(["Placement", "Stage", ""], rollouts)) if rollouts else None,
        m.card("Clusters", m.with_problems(store.addons, clusters)),
    ]
    return Page(name, body)


def _description(management: ClusterManagementAddOn | None) -> str:
    meta = management.spec.add_on_meta if management else None
    return (meta.description or meta.display_name) if meta else ""
