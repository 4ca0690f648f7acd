"""The add-ons, and one add-on on each of its clusters."""

from collections import defaultdict

from muster.api.addon import ClusterManagementAddOn
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Page
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row


async def show_all(session: PageSession) -> Page:
    store = session.store
    installed: dict[str, list[Row]] = defaultdict(list)
    for row in store.addon_rows():
        installed[row.name].append(row)
    rows = []
    for name in sorted(installed.keys() | store.management_addons.rows.keys()):
        counts, management_row = m.count_by_state(installed[name]), store.management_addons.rows.get(name)
        worst, created = next(iter(counts), "Not installed"), management_row.created if management_row else ""
        description = _description(management_row.data if management_row else None)
        rows.append(Row(name, worst, description, data=counts, created=created))

    def cells(row: Row) -> list[Content]:
        available = m.progress(row.data, row.data.get("Available", 0))
        return [m.link(row.name, "addons", row.name), m.badge(row.state), available, m.message(row.note)]

    if_empty = m.empty("The fleet has no add-ons.", "muster addon create NAME -f FILE")
    body = listing(
        session, "add-ons", rows, ["Name", "Worst state", "Available clusters", ""], cells, if_empty
    )
    return m.list_page("Add-ons", store.addons, [m.cache_notices(store.management_addons), body])


async def show(session: PageSession, name: str) -> Page:
    store = session.store
    management_row = store.management_addons.rows.get(name)
    rows = [row for row in store.addon_rows() if row.name == name]
    if management_row is None and not rows:
        return m.not_found_page(store.management_addons, name, "Add-ons")
    management: ClusterManagementAddOn | None = management_row.data if management_row else None
    rollouts: list[tuple[str, list[Content]]] = [
        (
            f"{progression.namespace}/{progression.name}/{condition.type}",
            [
                m.link(progression.name, "placements", progression.namespace, progression.name),
                condition.reason,
                m.message(condition.message),
            ],
        )
        for progression in (management.status.install_progressions if management else [])
        for condition in progression.conditions
    ]

    def cells(row: Row) -> list[Content]:
        cluster = m.link(row.namespace, "clusters", row.namespace)
        return [cluster, m.badge(row.state), row.columns, m.message(row.note)]

    if_empty = m.empty("No cluster has it.", f"muster addon enable {name}")
    clusters = listing(session, "clusters", rows, ["Cluster", "State", "Template", ""], cells, if_empty)
    body = [
        m.heading(name, m.muted(_description(management)), under="Add-ons"),
        m.card("Rollout", m.table(["Placement", "Stage", ""], rollouts)) if rollouts else None,
        m.card("Clusters", m.when_loaded(store.addons, clusters)),
    ]
    return Page(name, body)


def _description(management: ClusterManagementAddOn | None) -> str:
    meta = management.spec.add_on_meta if management else None
    return (meta.description or meta.display_name) if meta else ""
