"""The components that pages are made of."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from muster.api.meta import Condition
from muster.dashboard.elements import Content, Element, Page, address, flatten, h
from muster.dashboard.row_cache import RowCache
from muster.dashboard.rows import TONES, URGENCY, Row, Tone


def link(text: str, *path: str, **query: str) -> Element:
    return h("a", text, href=address(*path, **query))


def badge(state: str) -> Element:
    return h(f"span.badge.{TONES[state]}", state)


def relative_time(timestamp: str | None) -> Element | None:
    """The browser shows how long ago it was, and keeps that current."""
    return h("time", datetime=timestamp) if timestamp else None


def muted(*content: Content) -> Element:
    return h("span.muted", content)


def notice(text: Content, tone: Tone = "idle", *beside: Content) -> Element:
    return h(f"div.notice.{tone}", h("p", text), beside)


def cache_notices(*caches: RowCache[Any]) -> list[Element]:
    return [notice(text) for cache in caches if (text := cache.problem())]


def when_loaded(cache: RowCache[Any], body: Content) -> Content:
    """Shows the body only once the cache is loaded, so that an unreadable list does not look empty."""
    return [cache_notices(cache), body if cache.loaded else None]


def row_notice(row: Row, full_message: str = "") -> Element | None:
    """A row's note may be truncated, so a page that shows the message nowhere else passes it in full."""
    return notice(full_message or row.note, TONES[row.state]) if row.note else None


def heading(title: str, *beside: Content, under: str = "", actions: Content = None) -> Element:
    """`under` names the list that this page belongs to."""
    back = h("a.back", under, href=address(under.lower().replace("-", ""))) if under else None
    line = h("div.title", h("h1", title, tabindex=-1), beside)
    return h("header.heading", h("div", back, line), h("div.actions", actions), key="heading")


def card(title: str, *content: Content, beside: Content = None) -> Element:
    return h("section.card", h("header", h("h2", title), beside), content, key=title, aria_label=title)


def empty(text: str, command: str = "") -> Element:
    return h("div.empty", h("p", text), h("code", command) if command else None)


def fields(pairs: Mapping[str, Content], *, wide: bool = False) -> Element | None:
    """Labelled values. Those that are empty are left out."""
    known = [
        h("div", h("dt", name), h("dd", shown)) for name, value in pairs.items() if (shown := flatten(value))
    ]
    return h("dl.fields.wide" if wide else "dl.fields", known) if known else None


def gibibytes(amount: float) -> str:
    return f"{amount / 2**30:,.1f} GiB" if amount else ""


def table(header: Sequence[str], lines: Iterable[tuple[str, Sequence[Content]]]) -> Element:
    """Each line has a key, by which the browser keeps it, and the focus in it, as the lines move."""
    head = h("thead", h("tr", (h("th", title, scope="col") if title else h("td") for title in header)))
    body = h("tbody", (h("tr", (h("td", cell) for cell in cells), key=key) for key, cells in lines))
    return h("div.scroll", h("table", head, body), key="table")


def message(text: str) -> Element:
    return h("span.message", text)


def conditions(found: Sequence[Condition]) -> Element | None:
    lines = [
        (
            condition.type,
            [
                condition.type,
                condition.status,
                relative_time(condition.last_transition_time),
                message(condition.message),
            ],
        )
        for condition in found
    ]
    return card("Conditions", table(["Type", "Status", "Since", "Message"], lines)) if found else None


def tags(pairs: Mapping[str, str], section: str = "") -> Element:
    """With a section, each tag links to a search for that label there."""
    texts = [f"{key}={value}" for key, value in sorted(pairs.items())]
    return h(
        "span.tags",
        (
            h("a.tag", text, href=address(section, q=text)) if section else h("span.tag", text)
            for text in texts
        ),
    )


def count_by_state(rows: Iterable[Row]) -> dict[str, int]:
    """The most urgent state comes first."""
    return dict(sorted(Counter([row.state for row in rows]).items(), key=lambda entry: URGENCY[entry[0]]))


def _counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {state.lower()}" for state, number in counts.items() if number)


def bar(counts: Mapping[str, int]) -> Element:
    states = sorted(filter(counts.get, counts), key=URGENCY.__getitem__, reverse=True)
    parts = (h(f"span.{TONES[state]}", data_share=counts[state]) for state in states)
    return h(
        "span.bar", parts, role="img", aria_label=_counts_text(counts) or "none", title=_counts_text(counts)
    )


def progress(counts: Mapping[str, int], healthy: int) -> Element:
    return h("span.progress", bar(counts), muted(f"{healthy:,} of {sum(counts.values()):,}"))


def legend(counts: Mapping[str, int], target: Callable[[str], str] | None = None) -> Element:
    def entry(state: str) -> Element:
        text = f"{counts[state]:,} {state.lower()}"
        tag = "a" if target else "span"
        return h(f"{tag}.state.{TONES[state]}", text, href=target(state) if target else None, key=state)

    return h("div.legend", map(entry, filter(counts.get, counts)))


def squares(clusters: Iterable[tuple[str, str]]) -> Element:
    """A square for each cluster name and state. They are for the mouse; a list nearby serves the keyboard."""
    marks = (
        h(
            f"a.{TONES[state]}",
            href=address("clusters", name),
            title=f"{name}: {state}",
            tabindex=-1,
            key=name,
        )
        if name
        else h(f"span.{TONES[state]}")
        for name, state in clusters
    )
    return h("div.squares", marks, aria_hidden="true")


def dropdown(label: str, parameter: str, options: Mapping[str, str], chosen: str) -> Element:
    """Choosing sets that parameter of the page's address."""
    listed = (h("option", text, value=value) for value, text in options.items())
    return h("label.choice", muted(label), h("select", listed, data_parameter=parameter, value=chosen))


def button(text: str, question: str, detail: str, action: msgspec.Struct, style: str = "plain") -> Element:
    """The browser asks the question, and then sends the action as it was when the button was pressed."""
    data = msgspec.json.encode(action).decode()
    return h(
        f"button.{style}",
        text,
        type="button",
        data_action=data,
        data_question=question,
        data_detail=detail,
        key=text,
    )


def list_page(title: str, cache: RowCache[Any], body: Content) -> Page:
    return Page(title, [heading(title), h("section.card", when_loaded(cache, body), key="list")])


def not_found_page(cache: RowCache[Any], name: str, under: str) -> Page:
    """The page for an object that does not exist, or cannot be read."""
    row = cache.rows.get(name)
    cause = cache.problem() if not cache.loaded else row.note if row and row.state == "Unknown" else ""
    return Page(
        name, [heading(name, under=under), notice(cause or f"There is no {cache.resource.kind} {name}.")]
    )
