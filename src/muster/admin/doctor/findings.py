"""A check's input and its findings, and the findings that several checks share."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from muster.api.meta import Object
from muster.api.times import timestamp, unix_time
from muster.kube.client import Client
from muster.pki import keys
from muster.text import listed

MAX_LISTED = 10
DAY = 86400
# Every certificate here is renewed with a fifth of its life left, so one with less than this is overdue.
OVERDUE_FRACTION = 0.15
EXPIRY_WARNING_SECONDS = 30 * DAY


class Finding(msgspec.Struct, frozen=True):
    level: Literal["error", "warning"]  # An error is broken now. A warning may be, or will break.
    check: str
    problem: str
    fix: str = msgspec.field(name="cure")  # The key in `muster doctor -o json`.


@dataclass(frozen=True)
class CheckContext:
    client: Client
    now: float  # By the server's clock, if the server reports it.
    offset: float | None  # How far that clock is ahead of this machine's.
    stuck_seconds: float

    def is_stuck(self, obj: Object) -> bool:
        since = obj.metadata.deletion_timestamp
        # Timestamps have whole seconds.
        return since is not None and self.now - unix_time(since) >= self.stuck_seconds - 1


Check = Callable[[CheckContext], AsyncIterator[Finding]]


def error(problem: str, fix: str) -> Finding:
    return Finding("error", "", problem, fix)


def warning(problem: str, fix: str) -> Finding:
    return Finding("warning", "", problem, fix)


def name_list(names: Iterable[str]) -> str:
    return listed(sorted(names), MAX_LISTED)


def certificate_findings(what: str, certificate: bytes, now: float, fix: str) -> Iterator[Finding]:
    try:
        valid_from, valid_until = keys.validity_period(certificate)
    except ValueError:
        yield error(f"{what} is not a readable certificate", fix)
        return
    if now >= valid_until:
        yield error(f"{what} expired at {timestamp(valid_until)}", fix)
    elif now < valid_from:
        yield error(f"{what} is not valid until {timestamp(valid_from)}", "Synchronize the clocks with NTP.")
    elif valid_until - now < min(EXPIRY_WARNING_SECONDS, OVERDUE_FRACTION * (valid_until - valid_from)):
        yield warning(f"{what} expires at {timestamp(valid_until)}", fix)
