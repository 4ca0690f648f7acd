"""The fleet at a glance."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from muster.api.cluster import SET_LABEL
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, address, h
from muster.dashboard.listing import first_rows
from muster.dashboard.page_session import PageSession
from muster.dashboard.pages import clusters, releases
from muster.dashboard.row_cache import RowCache
from muster.dashboard.rows import TONES, URGENCY, Row
from muster.dashboard.store import HubStore
from muster.text import counted

MAX_SQUARES = 400  # A larger fleet gets bars.
MAX_GROUPS = 12
MAX_ITEMS = 8
_DEFAULT_GROUP_LABELS = ("region", "topology.kubernetes.io/region", "env", "environment", SET_LABEL)


def rows_by_section(store: HubStore) -> dict[str, Collection[Row]]:
    """The rows that can need attention. Operations are left out, since a failed one is history."""
    return {
        "clusters": store.clusters.rows.values(),
        "releases": store.releases.rows.values(),
        "works": store.work_rows(),
        "addons": store.addon_rows(),
        "sources": store.sources.rows.values(),
        "placements": store.placements.rows.values(),
        "nodes": store.nodes.rows.values(),
    }


async def show(session: PageSession) -> Page:
    store = session.store
    rows = rows_by_section(store)
    tiles = [
        _tile("Clusters", "clusters", store.clusters, rows, "available"),
        _tile("Releases", "releases", store.releases, rows, "healthy"),
        _tile("Works", "works", store.works, rows, "OK"),
        _tile("Add-ons", "addons", store.addons, rows, "available") if rows["addons"] else None,
        _tile("Nodes", "nodes", store.nodes, rows, "ready") if rows["nodes"] else None,
    ]
    columns = h(
        "div.columns",
        h("div", _fleet_map(session), _releases(store)),
        h("div", _needs_attention(store, rows)),
    )
    return Page("Overview", [m.heading("Overview"), h("div.tiles", tiles), columns])


def _tile(
    title: str, section: str, cache: RowCache[Any], rows: dict[str, Collection[Row]], good_label: str
) -> Element:
    counts = m.count_by_state(rows[section])
    good = sum(number for state, number in counts.items() if TONES[state] == "good")
    others = {state: number for state, number in counts.items() if TONES[state] != "good"}
    body: Content = [
        h(
            "p.figure",
            h(
                "a",
                h("b", good),
                href=address(section, state=_good_state(counts)),
                aria_label=f"{good:,} {good_label}",
            ),
            m.muted(" of ", m.link(f"{sum(counts.values()):,}", section), f" {good_label}"),
        ),
        m.bar(counts),
        m.legend(others, lambda state: address(section, state=state)),
    ]
    if not cache.loaded:
        body = h("p.muted", cache.problem(brief=True))
    return h("section.card.tile", h("h2", m.link(title, section)), body, key=section, aria_label=title)


def _good_state(counts: dict[str, int]) -> str:
    """Empty if there are several."""
    states = [state for state in counts if TONES[state] == "good"]
    return states[0] if len(states) == 1 else ""


def _fleet_map(session: PageSession) -> Element:
    cache = session.store.clusters
    rows = cache.rows.values()
    if not rows:
        return m.card(
            "Fleet", m.cache_notices(cache) or m.empty("No cluster has joined yet.", "muster join NAME")
        )
    used = Counter(key for row in rows for key in row.labels or ())
    default = next((key for key in _DEFAULT_GROUP_LABELS if key in used), SET_LABEL)
    label = session.parameter("by") if session.parameter("by") in used else default
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in rows:
        groups[(row.labels or {}).get(label)].append(row)
    # Where there are too many to show, those with most clusters that need attention are kept.
    shown = sorted(
        groups,
        key=lambda value: (
            -sum(row.needs_attention for row in groups[value]),
            -len(groups[value]),
            value or "",
        ),
    )
    lines = []
    for value in sorted(shown[:MAX_GROUPS], key=lambda value: (value is None, value)):
        members, counts = groups[value], m.count_by_state(groups[value])
        name = (
            m.muted("no label") if value is None else m.link(value or '""', "clusters", q=f"{label}={value}")
        )
        squares = (
            m.squares(sorted((row.name, row.state) for row in members)) if len(rows) <= MAX_SQUARES else None
        )
        only = "" if value is None else f"{label}={value}"
        summary = m.link(
            f"{counts.get('Available', 0):,} of {len(members):,}", "clusters", q=only or f"!{label}"
        )
        lines.append(h("div.group", name, squares or m.bar(counts), summary, key=repr(value)))
    rest = h("p.more", f"and {counted(len(shown) - MAX_GROUPS, 'more value')}")
    keys = sorted({label, *(key for key, _ in used.most_common(40))})
    options = {key: "cluster set" if key == SET_LABEL else key for key in keys}
    return m.card(
        "Fleet",
        h("div.groups", lines),
        rest if len(shown) > MAX_GROUPS else None,
        beside=m.dropdown("Group by", "by", options, label),
    )


def _releases(store: HubStore) -> Element:
    rows = store.releases.rows.values()
    lines = [
        (row.key, [releases.name_link(row), m.badge(row.state), releases.progress(row)])
        for row in first_rows(rows, "urgency", MAX_ITEMS)
    ]
    body = m.table(["Name", "State", "Healthy clusters"], lines) if lines else None
    return m.card(
        "Rollouts",
        body or m.cache_notices(store.releases) or releases.NO_RELEASES,
        beside=m.link(f"All {len(rows):,}", "releases") if len(rows) > MAX_ITEMS else None,
    )


def _needs_attention(store: HubStore, rows: dict[str, Collection[Row]]) -> Element:
    urgent = {section: [row for row in found if row.needs_attention] for section, found in rows.items()}
    # The kinds take turns, so that a thousand failed works cannot hide one release that waits.
    turns = sorted(
        (turn, URGENCY[row.state], section, row.key, row)
        for section, found in urgent.items()
        for turn, row in enumerate(_most_urgent(found))
    )[:MAX_ITEMS]
    items = [
        _attention_item(section, row) for *_, section, _, row in sorted(turns, key=lambda entry: entry[1:4])
    ]
    total = sum(map(len, urgent.values()))
    caches: list[RowCache[Any]] = [
        store.clusters,
        store.releases,
        store.works,
        store.addons,
        store.placements,
    ]
    complete = all(cache.loaded for cache in [*caches, store.nodes])
    if_empty = m.empty(
        "Nothing needs attention." if complete else "Nothing that can be seen needs attention."
    )
    return m.card(
        "Needs attention",
        h("ul.items", items) if items else if_empty,
        beside=m.muted(f"{len(items)} of {total:,}") if total > len(items) else None,
    )


def _most_urgent(rows: list[Row]) -> list[Row]:
    """The first rows to show: one of each state, and then more of each in turn."""
    by_state: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_state[row.state].append(row)
    heads = [
        first_rows(by_state[state], "name", MAX_ITEMS) for state in sorted(by_state, key=URGENCY.__getitem__)
    ]
    interleaved = [head[turn] for turn in range(MAX_ITEMS) for head in heads if turn < len(head)]
    return interleaved[:MAX_ITEMS]


def _attention_item(section: str, row: Row) -> Element:
    kind = "add-on" if section == "addons" else section.removesuffix("s")
    if section == "addons":
        name = m.link(row.name, section, row.name, q=row.namespace)
    else:
        name = m.link(row.name, section, row.namespace, row.name)
    where = f" on {row.namespace}" if section in ("works", "addons") else ""
    action = clusters.accept_button(row) if section == "clusters" else None
    return h(
        "li",
        h("div.line", h("span", name, " ", m.muted(kind, where)), m.badge(row.state)),
        h("div.line", m.message(row.note), action),
        key=f"{section}/{row.key}",
    )
