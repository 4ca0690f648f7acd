"""The parts that pages are made of.

An element is sent as `[tag, attributes, children]`, and a child that is a string is always text: no HTML is written or
parsed anywhere, so nothing needs escaping.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, urlencode

import msgspec

from muster.api.meta import Condition
from muster.dashboard.feeds import Feed
from muster.dashboard.rows import TONES, URGENCY, Row, Tone


class Element(msgspec.Struct, array_like=True, gc=False):
    tag: str
    attributes: dict[str, str]
    children: "list[Element | str]"


Content: TypeAlias = "Element | str | int | Iterable[Content] | None"


class Page(NamedTuple):
    title: str
    body: Content


def h(selector: str, *content: Content, **attributes: str | int | None) -> Element:
    """`h("p.note", "text", aria_label="x")`. Content and attributes that are None are left out."""
    tag, *classes = selector.split(".")
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
    return Element(tag, named | ({"class": " ".join(classes)} if classes else {}), _flat(content))


def _flat(content: Content) -> list[Element | str]:
    if content is None or content == "":
        return []
    if isinstance(content, Element | str):
        return [content]
    if isinstance(content, int):
        return [f"{content:,}"]
    return [child for part in content for child in _flat(part)]


def address(*path: str, **query: str) -> str:
    """Always a place within the dashboard."""
    search = urlencode({name: value for name, value in query.items() if value})
    return "#/" + "/".join(quote(part, safe="") for part in path if part) + (f"?{search}" if search else "")


def link(text: str, *path: str, **query: str) -> Element:
    return h("a", text, href=address(*path, **query))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def badge(state: str) -> Element:
    return h(f"span.badge.{TONES[state]}", state)


def when(timestamp: str | None) -> Element | None:
    """The browser writes how long ago it was, and keeps that current."""
    return h("time", datetime=timestamp) if timestamp else None


def muted(*content: Content) -> Element:
    return h("span.muted", content)


def notice(text: Content, tone: Tone = "idle", *beside: Content) -> Element:
    return h(f"div.notice.{tone}", h("p", text), beside)


def problems(*feeds: Feed[Any]) -> list[Element]:
    return [notice(text) for feed in feeds if (text := feed.problem())]


def with_problems(feed: Feed[Any], body: Content) -> Content:
    """An empty list must not stand for one that could not be read."""
    return [problems(feed), body if feed.loaded else None]


def remark(row: Row, whole: str = "") -> Element | None:
    """A row's note may be cut short, so a page that has the message nowhere else passes it whole."""
    return notice(whole or row.note, TONES[row.state]) if row.note else None


def heading(title: str, *beside: Content, under: str = "", actions: Content = None) -> Element:
    """`under` names the list that this page belongs to."""
    back = h("a.back", under, href=address(under.lower().replace("-", ""))) if under else None
    line = h("div.title", h("h1", title, tabindex=-1), beside)
    return h("header.heading", h("div", back, line), h("div.actions", actions), key="heading")


def card(title: str, *content: Content, beside: Content = None) -> Element:
    return h("section.card", h("header", h("h2", title), beside), content, key=title, aria_label=title)


def empty(text: str, command: str = "") -> Element:
    return h("div.empty", h("p", text), h("code", command) if command else None)


def facts(pairs: Mapping[str, Content], *, wide: bool = False) -> Element | None:
    """Those that have no value are left out."""
    known = [
        h("div", h("dt", name), h("dd", shown)) for name, value in pairs.items() if (shown := _flat(value))
    ]
    return h("dl.facts.wide" if wide else "dl.facts", known) if known else None


def size(amount: float) -> str:
    return f"{amount / 2**30:,.1f} GiB" if amount else ""


def table(header: Sequence[str], lines: Iterable[tuple[str, Sequence[Content]]]) -> Element:
    """Each line has a key, by which the browser keeps it, and the focus in it, as the lines move."""
    head = h("thead", h("tr", (h("th", each, scope="col") if each else h("td") for each in header)))
    body = h("tbody", (h("tr", (h("td", cell) for cell in cells), key=key) for key, cells in lines))
    return h("div.scroll", h("table", head, body), key="table")


def message(text: str) -> Element:
    return h("span.message", text)


def conditions(found: Sequence[Condition]) -> Element | None:
    lines = [(x.type, [x.type, x.status, when(x.last_transition_time), message(x.message)]) for x in found]
    return card("Conditions", table(["Type", "Status", "Since", "Message"], lines)) if found else None


def tags(pairs: Mapping[str, str], section: str = "") -> Element:
    """With a section, each leads to everything there that has the same label."""
    texts = [f"{key}={value}" for key, value in sorted(pairs.items())]
    return h(
        "span.tags",
        (h("a.tag", x, href=address(section, q=x)) if section else h("span.tag", x) for x in texts),
    )


def tally(rows: Iterable[Row]) -> dict[str, int]:
    """By state, the most urgent first."""
    return dict(sorted(Counter([row.state for row in rows]).items(), key=lambda each: URGENCY[each[0]]))


def in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {state.lower()}" for state, number in counts.items() if number)


def bar(counts: Mapping[str, int]) -> Element:
    states = sorted(filter(counts.get, counts), key=URGENCY.__getitem__, reverse=True)
    parts = (h(f"span.{TONES[state]}", data_share=counts[state]) for state in states)
    return h("span.bar", parts, role="img", aria_label=in_words(counts) or "none", title=in_words(counts))


def progress(counts: Mapping[str, int], well: int) -> Element:
    return h("span.progress", bar(counts), muted(f"{well:,} of {sum(counts.values()):,}"))


def legend(counts: Mapping[str, int], target: Callable[[str], str] | None = None) -> Element:
    def entry(state: str) -> Element:
        text = f"{counts[state]:,} {state.lower()}"
        tag = "a" if target else "span"
        return h(f"{tag}.state.{TONES[state]}", text, href=target(state) if target else None, key=state)

    return h("div.legend", map(entry, filter(counts.get, counts)))


def squares(clusters: Iterable[tuple[str, str]]) -> Element:
    """One for each name and state. They are for the pointer: a list beside them has the same for the keyboard."""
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


def choice(label: str, parameter: str, options: Mapping[str, str], chosen: str) -> Element:
    """Choosing sets that parameter of the page's address."""
    listed = (h("option", text, value=value) for value, text in options.items())
    return h("label.choice", muted(label), h("select", listed, data_parameter=parameter, value=chosen))


def button(text: str, question: str, detail: str, order: msgspec.Struct, style: str = "plain") -> Element:
    """The browser asks the question, and then sends the order as it was when the button was pressed."""
    data = msgspec.json.encode(order).decode()
    return h(
        f"button.{style}",
        text,
        type="button",
        data_order=data,
        data_question=question,
        data_detail=detail,
        key=text,
    )


def list_page(title: str, feed: Feed[Any], body: Content) -> Page:
    return Page(title, [heading(title), h("section.card", with_problems(feed, body), key="list")])


def missing(feed: Feed[Any], name: str, under: str) -> Page:
    """For an object that has no row, or that cannot be read."""
    row = feed.rows.get(name)
    cause = feed.problem() if not feed.loaded else row.note if row and row.state == "Unknown" else ""
    return Page(
        name, [heading(name, under=under), notice(cause or f"There is no {feed.resource.kind} {name}.")]
    )
