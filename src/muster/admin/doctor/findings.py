"""Pure: what a check is given and what it reports, and the judgements that several checks share."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from muster.api.meta import Object
from muster.api.times import timestamp, unix_time
from muster.kube.client import Client
from muster.pki import keys

MAX_NAMED = 10
DAY = 86400
# Every certificate here is renewed with a fifth of its life left, so one with less than this is overdue.
OVERDUE_SHARE = 0.15
NOTICE_SECONDS = 30 * DAY


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]  # An error does not work now. A warning may, or will stop.
    check: str
    problem: str
    cure: str


@dataclass(frozen=True)
class Patient:
    client: Client
    now: float  # By the server's clock, where it tells the time.
    offset: float | None  # How far that is ahead of this machine's.
    stuck_seconds: float

    def is_stuck(self, obj: Object) -> bool:
        since = obj.metadata.deletion_timestamp
        return since is not None and self.now - unix_time(since) >= self.stuck_seconds - 1  # Times are whole.


Check = Callable[[Patient], AsyncIterator[Finding]]


def error(problem: str, cure: str) -> Finding:
    return Finding("error", "", problem, cure)


def warning(problem: str, cure: str) -> Finding:
    return Finding("warning", "", problem, cure)


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    more = f" and {len(listed) - MAX_NAMED} more" if len(listed) > MAX_NAMED else ""
    return ", ".join(listed[:MAX_NAMED]) + more


def expiry(what: str, certificate: bytes, now: float, cure: str) -> Iterator[Finding]:
    try:
        begins, ends = keys.lifetime(certificate)
    except ValueError:
        yield error(f"{what} is not a readable certificate", cure)
        return
    if now >= ends:
        yield error(f"{what} expired at {timestamp(ends)}", cure)
    elif now < begins:
        yield error(f"{what} is not valid until {timestamp(begins)}", "Set the clocks right, with NTP.")
    elif ends - now < min(NOTICE_SECONDS, OVERDUE_SHARE * (ends - begins)):
        yield warning(f"{what} expires at {timestamp(ends)}", cure)
