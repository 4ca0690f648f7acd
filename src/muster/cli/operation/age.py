"""Formats ages and durations for tables."""

from muster import clock
from muster.api.times import unix_time


def age(since: str | None, until: str | None = None) -> str:
    if not since:
        return ""
    seconds = max(0, int((unix_time(until) if until else clock.now()) - unix_time(since)))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
