"""One version of a source."""

from dataclasses import dataclass

from muster.api.release_source import Origin
from muster.sources.tree import Tree

MAX_AUTHOR, MAX_SUBJECT = 100, 200


@dataclass(frozen=True)
class Snapshot:
    origin: Origin
    tree: Tree


def origin_of(id: str, ref: str, author: str = "", subject: str = "") -> Origin:
    """Anyone may have written these texts. They become one printable line each."""

    def line(text: str, most: int) -> str:
        return " ".join("".join(x if x.isprintable() else " " for x in text[: most * 2]).split())[:most]

    return Origin("", line(id, 140), line(ref, 255), line(author, MAX_AUTHOR), line(subject, MAX_SUBJECT))
