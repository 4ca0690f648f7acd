"""Phrases that many messages share."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """As in "1 cluster" and "1,200 clusters". The noun's plural must be formed with a plain s."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """The first few items in their order, as in "a, b and 3 more"."""
    items = list(items)
    more = f"{separator.strip(', ')} and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more
