"""Builds GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Sequence


def prose(text: str) -> str:
    """Plain text as one line of Markdown. Code spans in it are kept."""
    parts = re.split("(`[^`]+`)", " ".join(text.split()))
    return "".join(
        part if index % 2 else re.sub(r"([\\*<\[])", r"\\\1", part) for index, part in enumerate(parts)
    )


def paragraphs(text: str) -> list[str]:
    return [prose(paragraph) for paragraph in re.split(r"\n\s*\n", text) if paragraph.strip()]


def anchor(heading: str) -> str:
    """The fragment that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"
