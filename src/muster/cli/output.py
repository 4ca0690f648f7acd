"""Printing. Much of the text comes from clusters, so it is never trusted with the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence

from muster.errors import MusterError, UsageError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: object, *, lines: bool = False) -> str:
    def shown(found: re.Match[str]) -> str:
        if found[0] in "\n\t":
            return found[0] if lines else " "
        return found[0].encode("unicode_escape").decode()

    return _CONTROL.sub(shown, str(value))


def say(message: str) -> None:
    print(plain(message, lines=True), flush=True)


def note(message: str) -> None:
    """For people, and kept out of what a script captures."""
    print(plain(message, lines=True), file=sys.stderr, flush=True)


class Table:
    """Columns as kubectl prints them. They keep their widths from one `print` to the next."""

    def __init__(self, indent: str = "") -> None:
        self._indent = indent
        self._widths: dict[int, int] = {}

    def print(self, rows: Iterable[Sequence[object]]) -> None:
        cells = [[plain(cell) for cell in row] for row in rows]
        for row in cells:
            for column, cell in enumerate(row):
                self._widths[column] = max(self._widths.get(column, 0), len(cell))
        for row in cells:
            print(
                self._indent + "   ".join(cell.ljust(self._widths[i]) for i, cell in enumerate(row)).rstrip()
            )
        sys.stdout.flush()


def confirm(warning: str) -> None:
    """Call it unless --yes was given. Having no terminal is no consent."""
    if not sys.stdin.isatty():
        raise UsageError(f"nothing was done, as there is no terminal to ask on; pass --yes.\n{warning}")
    print(f"{warning} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MusterError("nothing was done")
