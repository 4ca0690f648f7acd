"""Reads and updates lists of conditions without mutating the originals."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from muster.api.meta import Condition, Status
from muster.api.times import timestamp

MAX_MESSAGE = 2000


def condition(type: str, holds: bool | None, reason: str, message: str, generation: int = 0) -> Condition:
    """A new condition; `None` means Unknown. Long messages are truncated so that a status always fits."""
    status: Status = "Unknown" if holds is None else "True" if holds else "False"
    if len(message) > MAX_MESSAGE:
        message = f"{message[: MAX_MESSAGE - 305]} ... {message[-300:]}"
    return Condition(type, status, reason, message, observed_generation=generation)


def find(conditions: Iterable[Condition], type: str) -> Condition | None:
    return next((candidate for candidate in conditions if candidate.type == type), None)


def is_true(conditions: Iterable[Condition], type: str) -> bool:
    found = find(conditions, type)
    return found is not None and found.status == "True"


def merged(conditions: Sequence[Condition], *updates: Condition) -> list[Condition]:
    """A new list with the updates applied. A transition time changes only when the status does."""
    by_type = {existing.type: existing for existing in conditions}
    for update in updates:
        old = by_type.get(update.type)
        kept = old.last_transition_time if old and old.status == update.status else ""
        since = update.last_transition_time or kept or timestamp()
        by_type[update.type] = replace(update, last_transition_time=since)
    return list(by_type.values())
