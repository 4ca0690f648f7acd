"""Kubernetes' timestamps and Go's durations, as seconds."""

import re
from datetime import UTC, datetime

from muster import clock
from muster.errors import MusterError

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h|d)"


def timestamp(seconds: float | None = None, *, micro: bool = False) -> str:
    """RFC 3339 text for a Unix time, by default now. Leases and Events need `micro`."""
    moment = datetime.fromtimestamp(clock.now() if seconds is None else seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ")


def unix_time(text: str) -> float:
    moment = datetime.fromisoformat(text.upper())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()  # Never this machine's time zone.


def duration(text: str) -> float:
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise MusterError(f"{text!r} is not a duration; write it like 90s, 5m or 1h30m")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
