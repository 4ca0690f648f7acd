"""Phrases that many messages share."""

import re
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """As in "1 cluster" and "1,200 clusters". The noun's plural must be formed with a plain s."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """The first few items in their order, as in "a, b and 3 more"."""
    items = list(items)
    more = f"{separator.strip(', ')} and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]"
)


def as_displayed(output: str) -> str:
    """A program's output without its escape sequences, and with what returns and backspaces overwrite gone."""

    def last_state(line: str) -> str:
        if "\r" not in line and "\b" not in line:
            return line
        shown, column = list[str](), 0
        for character in line:
            if character in "\r\b\0":
                column = 0 if character == "\r" else max(column - (character == "\b"), 0)
                del shown[column if character == "\0" else len(shown) :]
            else:
                shown[column : column + 1], column = character, column + 1
        return "".join(shown)

    erased = _ESCAPES.sub(lambda found: "\0" if found[0] in ("\x1b[K", "\x1b[0K", "\x1b[2K") else "", output)
    return "\n".join(last_state(line).replace("\0", "") for line in erased.split("\n"))
