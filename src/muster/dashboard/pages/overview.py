"""The fleet at a glance."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from muster.api.cluster import SET_LABEL
from muster.dashboard import markup as m
from muster.dashboard.feeds import Feed
from muster.dashboard.listing import first_in_order
from muster.dashboard.markup import Content, Element, Page, h
from muster.dashboard.pages import clusters, releases
from muster.dashboard.rows import TONES, URGENCY, Row
from muster.dashboard.store import Store
from muster.dashboard.visit import Visit

MAX_SQUARES = 400  # A larger fleet gets bars.
MAX_GROUPS = 12
MAX_ITEMS = 8
_USUAL_LABELS = ("region", "topology.kubernetes.io/region", "env", "environment", SET_LABEL)


def sections(store: Store) -> dict[str, Collection[Row]]:
    """The rows whose trouble is present trouble. A failed operation is history."""
    return {
        "clusters": store.clusters.rows.values(),
        "releases": store.releases.rows.values(),
        "works": store.work_rows(),
        "addons": store.addons.rows.values(),
        "placements": store.placements.rows.values(),
        "nodes": store.nodes.rows.values(),
    }


async def show(visit: Visit) -> Page:
    store = visit.store
    rows = sections(store)
    tiles = [
        _tile("Clusters", "clusters", store.clusters, rows, "available"),
        _tile("Releases", "releases", store.releases, rows, "healthy"),
        _tile("Works", "works", store.works, rows, "in order"),
        _tile("Add-ons", "addons", store.addons, rows, "available") if rows["addons"] else None,
        _tile("Nodes", "nodes", store.nodes, rows, "ready") if rows["nodes"] else None,
    ]
    columns = h("div.columns", h("div", _map(visit), _releases(store)), h("div", _attention(store, rows)))
    return Page("Overview", [m.heading("Overview"), h("div.tiles", tiles), columns])


def _tile(title: str, section: str, feed: Feed[Any], rows: dict[str, Collection[Row]], well: str) -> Element:
    counts = m.tally(rows[section])
    good = sum(number for state, number in counts.items() if TONES[state] == "good")
    others = {state: number for state, number in counts.items() if TONES[state] != "good"}
    body: Content = [
        h("p.figure", h("b", good), m.muted(f" of {sum(counts.values()):,} {well}")),
        m.bar(counts),
        m.legend(others, lambda state: m.address(section, state=state)),
    ]
    if not feed.loaded:
        body = h("p.muted", feed.problem().partition(" The hub says")[0])
    return h("section.card.tile", h("h2", m.link(title, section)), body, key=section, aria_label=title)


def _map(visit: Visit) -> Element:
    feed = visit.store.clusters
    rows = feed.rows.values()
    if not rows:
        return m.card("Fleet", m.problems(feed) or m.empty("No cluster has joined yet.", "muster join NAME"))
    used = Counter(key for row in rows for key in row.labels or ())
    usual = next((key for key in _USUAL_LABELS if key in used), SET_LABEL)
    label = visit.get("by") if visit.get("by") in used else usual
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in rows:
        groups[(row.labels or {}).get(label)].append(row)
    # Where there are too many to show, those with most trouble stay.
    shown = sorted(groups, key=lambda x: (-sum(row.troubled for row in groups[x]), -len(groups[x]), x or ""))
    lines = []
    for value in sorted(shown[:MAX_GROUPS], key=lambda x: (x is None, x)):
        members, counts = groups[value], m.tally(groups[value])
        name = (
            m.muted("no label") if value is None else m.link(value or '""', "clusters", q=f"{label}={value}")
        )
        picture = m.squares(sorted((x.name, x.state) for x in members)) if len(rows) <= MAX_SQUARES else None
        summary = m.muted(f"{counts.get('Available', 0):,} of {len(members):,}")
        lines.append(h("div.group", name, picture or m.bar(counts), summary, key=repr(value)))
    rest = h("p.more", f"and {m.counted(len(shown) - MAX_GROUPS, 'more value')}")
    keys = sorted({label, *(key for key, _ in used.most_common(40))})
    options = {key: "cluster set" if key == SET_LABEL else key for key in keys}
    return m.card(
        "Fleet",
        h("div.groups", lines),
        rest if len(shown) > MAX_GROUPS else None,
        beside=m.choice("Group by", "by", options, label),
    )


def _releases(store: Store) -> Element:
    rows = store.releases.rows.values()
    lines = [
        (row.key, [releases.name_of(row), m.badge(row.state), releases.progress(row)])
        for row in first_in_order(rows, "urgency", MAX_ITEMS)
    ]
    body = m.table(["Name", "State", "Healthy clusters"], lines) if lines else None
    return m.card(
        "Rollouts",
        body or m.problems(store.releases) or releases.NOTHING,
        beside=m.link(f"All {len(rows):,}", "releases") if len(rows) > MAX_ITEMS else None,
    )


def _attention(store: Store, rows: dict[str, Collection[Row]]) -> Element:
    troubled = {section: [row for row in found if row.troubled] for section, found in rows.items()}
    # The kinds take turns, so that a thousand failed works cannot hide one release that waits.
    turns = sorted(
        (turn, URGENCY[row.state], section, row.key, row)
        for section, found in troubled.items()
        for turn, row in enumerate(_worst(found))
    )[:MAX_ITEMS]
    items = [_item(section, row) for *_, section, _, row in sorted(turns, key=lambda each: each[1:4])]
    total = sum(map(len, troubled.values()))
    feeds: list[Feed[Any]] = [store.clusters, store.releases, store.works, store.addons, store.placements]
    complete = all(feed.loaded for feed in [*feeds, store.nodes])
    calm = m.empty("Nothing needs attention." if complete else "Nothing that can be seen needs attention.")
    return m.card(
        "Needs attention",
        h("ul.items", items) if items else calm,
        beside=m.muted(f"{len(items)} of {total:,}") if total > len(items) else None,
    )


def _worst(rows: list[Row]) -> list[Row]:
    """One of each state, and then the others."""
    by_state: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_state[row.state].append(row)
    heads = [
        first_in_order(by_state[x], "name", MAX_ITEMS) for x in sorted(by_state, key=URGENCY.__getitem__)
    ]
    return [each[turn] for turn in range(MAX_ITEMS) for each in heads if turn < len(each)][:MAX_ITEMS]


def _item(section: str, row: Row) -> Element:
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
