"""Lists that are searched, sorted and paged here, so that a browser gets one screenful of a fleet of any size."""

import heapq
from collections.abc import Callable, Collection, Sequence
from typing import Any

from muster.dashboard.markup import Content, Element, choice, empty, h, muted, table, tally
from muster.dashboard.rows import TONES, URGENCY, Row
from muster.dashboard.visit import Visit

PAGE_SIZE = 50
SHARED_PAGE_SIZE = 10
MAX_TERMS = 10
_ORDERS = {"urgency": "Attention first", "name": "Name", "newest": "Newest"}


def search(rows: Collection[Row], text: str) -> Collection[Row]:
    """Every word must hold: `key=value` and `key!=value` test a label, and any other is looked for."""
    for term in text.split()[:MAX_TERMS]:
        key, equals, value = term.partition("=")
        if equals:
            wanted, key = not key.endswith("!"), key.removesuffix("!")
            rows = [row for row in rows if ((row.labels or {}).get(key) == value) == wanted]
        else:
            word = term.lower()
            rows = [x for x in rows if word in f"{x.namespace}/{x.name} {x.note} {' '.join(x.facts)}".lower()]
    return rows


def first_in_order(rows: Collection[Row], order: str, count: int) -> list[Row]:
    """An order that is not known keeps the rows as they are."""
    if order == "newest":
        return heapq.nlargest(count, rows, key=lambda row: (row.created, row.name, row.namespace))
    keys: dict[str, Callable[[Row], Any]] = {
        "name": lambda row: (row.name, row.namespace),
        "urgency": lambda row: (URGENCY[row.state], row.name, row.namespace),
    }
    return heapq.nsmallest(count, rows, key=keys[order]) if order in keys else list(rows)[:count]


def listing(
    visit: Visit,
    noun: str,
    rows: Collection[Row],
    header: Sequence[str],
    cells: Callable[[Row], Sequence[Content]],
    nothing: Element,
    *,
    order: str = "urgency",
    prefix: str = "",
) -> Content:
    """Lists that share a page have each a `prefix` for their parameters."""
    if not rows:
        return nothing
    text, state = visit.get(f"{prefix}q"), visit.get(f"{prefix}state")
    orders = _ORDERS if order in _ORDERS else {order: order.title(), "name": "Name"}
    if visit.get(f"{prefix}sort") in orders:
        order = visit.get(f"{prefix}sort")
    found = search(rows, text)
    counts = tally(found)
    if state in TONES:
        counts.setdefault(state, 0)
        found = [row for row in found if row.state == state]
    size = SHARED_PAGE_SIZE if prefix else PAGE_SIZE
    last = max(1, -(-len(found) // size))
    page = min(max(1, visit.number(f"{prefix}page") or 1), last)
    start = (page - 1) * size
    shown = first_in_order(found, order, start + size)[start:]

    def chip(name: str, number: int) -> Element:
        return h(
            f"a.chip.state.{TONES[name]}" if name else "a.chip",
            name or "All",
            " ",
            h("b", number),
            href=visit.but({f"{prefix}state": name, f"{prefix}page": ""}),
            aria_current="true" if name == (state if state in TONES else "") else None,
            key=name or "All",
        )

    def step(label: str, to: int) -> Element:
        # At either end it stays a link, to the same page, so that it keeps the focus.
        target = visit.but({f"{prefix}page": str(min(max(to, 1), last))})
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
        h("div.chips", chip("", sum(counts.values())), (chip(*each) for each in counts.items())),
        choice("Sort", f"{prefix}sort", orders, order),
        key="tools",
    )
    pager = h(
        "nav.pager",
        muted(f"{start + 1:,} to {start + len(shown):,} of {len(found):,}"),
        step("Previous", page - 1),
        step("Next", page + 1),
        aria_label=f"Pages of {noun}",
        key="pager",
    )
    lines = table(header, ((row.key, cells(row)) for row in shown)) if shown else empty(f"No {noun} match.")
    return [
        tools if len(rows) > size or not prefix or text or state else None,
        lines,
        pager if last > 1 else None,
    ]
