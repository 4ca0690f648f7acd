"""The tree of elements that is sent to the browser.

An element is sent as `[tag, attributes, children]`, and a child that is a string is always text: no HTML is written or
parsed anywhere, so nothing needs escaping.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, urlencode

import msgspec


class Element(msgspec.Struct, array_like=True, gc=False):
    tag: str
    attributes: dict[str, str]
    children: "list[Element | str]"


Content: TypeAlias = "Element | str | int | Iterable[Content] | None"


class Page(NamedTuple):
    title: str
    body: Content


def h(selector: str, *content: Content, **attributes: str | int | None) -> Element:
    """Makes an element, as in `h("p.note", "text", aria_label="x")`. Whatever is None is left out."""
    tag, *classes = selector.split(".")
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
    return Element(tag, named | ({"class": " ".join(classes)} if classes else {}), flatten(content))


def flatten(content: Content) -> list[Element | str]:
    if content is None or content == "":
        return []
    if isinstance(content, Element | str):
        return [content]
    if isinstance(content, int):
        return [f"{content:,}"]
    return [child for part in content for child in flatten(part)]


def address(*path: str, **query: str) -> str:
    """The address of a dashboard page. It cannot point to another site."""
    search = urlencode({name: value for name, value in query.items() if value})
    return "#/" + "/".join(quote(part, safe="") for part in path if part) + (f"?{search}" if search else "")
