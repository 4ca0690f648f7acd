"""Pure: what a notifier has still to say about a release or a source.

Events are read off the status and the history, so none is lost while the hub or the receiver is down. A cursor is
the last event's revision, its type, and a mark of the problem that was last reported.
"""

from typing import NamedTuple

from muster.api.notifier import EventType
from muster.api.reasons import source as reasons
from muster.api.release import Release, Revision
from muster.api.release_source import Origin
from muster.api.source import Source
from muster.manifests.compare import digest

_OUTCOMES: dict[str, EventType] = {
    "Succeeded": "Succeeded",
    "PartlyRolledBack": "Succeeded",
    "Failed": "Failed",
    "RolledBack": "RolledBack",
    "Superseded": "Superseded",
}


class Event(NamedTuple):
    type: EventType | None  # None only moves the cursor.
    cursor: str
    message: str = ""
    revision: int = 0
    origin: Origin | None = None


class _Cursor(NamedTuple):
    revision: int = 0
    state: str = ""
    problem: str = ""

    def __str__(self) -> str:
        return f"{self.revision}|{self.state}|{self.problem}"


def events_of(subject: Release | Source, cursor: str) -> list[Event]:
    number, _, rest = cursor.partition("|")
    state, _, problem = rest.rpartition("|")
    at = _Cursor(int(number) if number.isdecimal() else 0, state, problem)
    return _release_events(subject, at) if isinstance(subject, Release) else _source_events(subject, at)


def _release_events(release: Release, at: _Cursor) -> list[Event]:
    status, events = release.status, []
    if at.revision > status.revision:  # It was deleted, and made again.
        at = _Cursor()
    for revision in status.history:
        if revision.number < at.revision:
            continue
        before = at.state if revision.number == at.revision else ""
        for type, state in _steps(release, revision, before):
            at = _Cursor(revision.number, state, at.problem)
            events.append(
                Event(type, str(at), _message(release, revision, type), revision.number, revision.origin)
            )
    build = status.build
    is_own = build and build.reason and (build.approval or build.reason == reasons.BUILD_FAILED)
    # Each further commit would repeat the same failure under another hash.
    problem = digest(build.approval or build.message.partition(": ")[2])[:8] if build and is_own else ""
    if problem != at.problem and not (build and build.reason == reasons.SOURCE_NOT_READY):
        kind: EventType | None = (
            None if not (build and problem) else "AwaitingApproval" if build.approval else "BuildFailed"
        )
        events.append(Event(kind, str(at._replace(problem=problem)), build.message if build else ""))
    return events


def _steps(release: Release, revision: Revision, before: str) -> list[tuple[EventType, str]]:
    status, steps = release.status, list[tuple[EventType, str]]()
    is_head, outcome = revision.number == status.revision, _OUTCOMES.get(revision.state)
    if not before:
        steps.append(("Started", "Started"))
    if outcome is None:
        if is_head and status.approval and before != status.approval:
            steps.append(("AwaitingApproval", status.approval))
    elif before != outcome and not (revision.succeeded and before == "Degraded"):
        steps.append((outcome, outcome))
    if is_head and revision.succeeded and status.phase == "Degraded" and before != "Degraded":
        steps.append(("Degraded", "Degraded"))
    elif is_head and status.phase == "Healthy" and before == "Degraded":
        steps.append(("Recovered", "Succeeded"))
    return steps


def _message(release: Release, revision: Revision, type: EventType) -> str:
    it = f"Revision {revision.number}"
    texts = {
        "Started": f"{it} rolls back to revision {revision.restores}"
        if revision.restores
        else f"{it} is rolling out",
        "Succeeded": f"{it} has passed all its stages",
        "Failed": f"{it} failed on {revision.failure}",
        "RolledBack": f"{it} failed on {revision.failure}, and is rolled back",
        "Superseded": f"{it} was replaced before it finished",
    }
    return texts.get(type, release.status.message)


def _source_events(source: Source, at: _Cursor) -> list[Event]:
    failing = next((x for x in source.status.conditions if x.status == "False"), None)
    if (state := failing.reason if failing else "") == at.state:
        return []
    cursor = str(_Cursor(0, state))
    if failing is None:
        return [Event("Recovered", cursor, "It is ready again")]
    return [
        Event(
            "AwaitingApproval" if state == reasons.DELETION_WAITING else "SourceFailed",
            cursor,
            failing.message,
        )
    ]
