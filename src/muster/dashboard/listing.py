"""Searches, sorts and pages lists on the server, so that a browser gets one screenful of any fleet."""

import heapq
from collections.abc import Callable, Collection, Sequence
from typing import Any

from muster.dashboard.elements import Content, Element, h
from muster.dashboard.markup import count_by_state, dropdown, empty, muted, table
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import TONES, URGENCY, Row

PAGE_SIZE = 50
SHARED_PAGE_SIZE = 10
MAX_TERMS = 10
_SORT_ORDERS = {"urgency": "Attention first", "name": "Name", "newest": "Newest"}


def search(rows: Collection[Row], text: str) -> Collection[Row]:
    """Every term must match. `key=value`, `key!=value` and `!key` test a label, and any other is a substring."""
    for term in text.replace(",", " ").replace("==", "=").split()[:MAX_TERMS]:
        key, equals, value = term.partition("=")
        if equals:
            wanted, key = not key.endswith("!"), key.removesuffix("!")
            rows = [row for row in rows if ((row.labels or {}).get(key) == value) == wanted]
        elif term.startswith("!"):
            rows = [row for row in rows if term[1:] not in (row.labels or ())]
        else:
            word = term.lower()
            rows = [row for row in rows if word in _shown_text(row)]
    return rows


def _shown_text(row: Row) -> str:
    labels = (
        f"{key} {value}"
        for key, value in (row.labels or {}).items()
        if "open-cluster-management.io/" not in key
    )
    return " ".join([f"{row.namespace}/{row.name}", row.state, row.note, *row.columns, *labels]).lower()


def first_rows(rows: Collection[Row], order: str, count: int) -> list[Row]:
    """The first `count` rows in this sort order. An unknown order keeps the rows as they are."""
    if order == "newest":
        return heapq.nlargest(count, rows, key=lambda row: (row.created, row.name, row.namespace))
    keys: dict[str, Callable[[Row], Any]] = {
        "name": lambda row: (row.name, row.namespace),
        "urgency": lambda row: (URGENCY[row.state], row.name, row.namespace),
    }
    return heapq.nsmallest(count, rows, key=keys[order]) if order in keys else list(rows)[:count]


def listing(
    session: PageSession,
    noun: str,
    rows: Collection[Row],
    header: Sequence[str],
    cells: Callable[[Row], Sequence[Content]],
    if_empty: Element,
    *,
    order: str = "urgency",
    prefix: str = "",
) -> Content:
    """A table with search, state filter and pager. Lists on one page each have a `prefix` for their parameters."""
    if not rows:
        return if_empty
    text, state = session.parameter(f"{prefix}q"), session.parameter(f"{prefix}state")
    orders = _SORT_ORDERS if order in _SORT_ORDERS else {order: order.title(), "name": "Name"}
    if session.parameter(f"{prefix}sort") in orders:
        order = session.parameter(f"{prefix}sort")
    found = search(rows, text)
    counts = count_by_state(found)
    if state in TONES:
        counts.setdefault(state, 0)
        found = [row for row in found if row.state == state]
    size = SHARED_PAGE_SIZE if prefix else PAGE_SIZE
    last = max(1, -(-len(found) // size))
    page = min(max(1, session.int_parameter(f"{prefix}page") or 1), last)
    start = (page - 1) * size
    shown = first_rows(found, order, start + size)[start:]

    def chip(name: str, number: int) -> Element:
        return h(
            f"a.chip.state.{TONES[name]}" if name else "a.chip",
            name or "All",
            " ",
            h("b", number),
            href=session.address_with({f"{prefix}state": name, f"{prefix}page": ""}),
            aria_current="true" if name == (state if state in TONES else "") else None,
            key=name or "All",
        )

    def page_link(label: str, to: int) -> Element:
        # At either end it stays a link, to the same page, so that it keeps the focus.
        target = session.address_with({f"{prefix}page": str(min(max(to, 1), last))})
        return h("a.step", label, href=target, aria_disabled=None if 1 <= to <= last else "true", key=label)

    hint = f"Search {noun}" + (", or label=value" if next(iter(rows)).labels is not None else "")
    tools = h(
        "div.tools.tall" if len(counts) > 3 else "div.tools",
        h(
            "input",
            type="search",
            placeholder=hint,
            aria_label=f"Search {noun}",
            data_parameter=f"{prefix}q",
            value=text,
        ),
        h(
            "div.chips",
            chip("", sum(counts.values())),
            (chip(name, number) for name, number in counts.items()),
        ),
        dropdown("Sort", f"{prefix}sort", orders, order),
        key="tools",
    )
    pager = h(
        "nav.pager",
        muted(f"{start + 1:,} to {start + len(shown):,} of {len(found):,}"),
        page_link("Previous", page - 1),
        page_link("Next", page + 1),
        aria_label=f"Pages of {noun}",
        key="pager",
    )
    lines = table(header, ((row.key, cells(row)) for row in shown)) if shown else empty(f"No {noun} match.")
    return [
        tools if len(rows) > size or not prefix or text or state else None,
        lines,
        pager if last > 1 else None,
    ]
