"""Prints KeptObjects with a row for each object, where the API server's table has one for each list."""

from collections import defaultdict
from collections.abc import Iterable

from muster.api.kept import KeptObjects
from muster.api.meta import split_key
from muster.api.release import RELEASE_NAMESPACE
from muster.cli.output import note
from muster.manifests.identity import title
from muster.releases.stamps import release_of
from muster.releases.status_text import prune_command, unchecked_advice

MAX_COMMANDS = 5


def table(lists: Iterable[KeptObjects], *, wide: bool) -> tuple[list[str], list[list[str]]]:
    header = ["CLUSTER", "RELEASE", "OBJECT", "REASON", "WORK", "MESSAGE"]
    rows = sorted(
        [
            entry.metadata.namespace,
            next(iter(release_of(entry)), "-").removeprefix(f"{RELEASE_NAMESPACE}/"),
            title(kept.identity),
            kept.reason,
            entry.name,
            kept.message,
        ]
        for entry in lists
        for kept in entry.spec.objects
    )
    width = len(header) if wide else len(header) - 1
    return header[:width], [row[:width] for row in rows]


def print_advice(lists: Iterable[KeptObjects]) -> None:
    """Says how to delete the objects."""
    reasons: dict[str, set[str]] = defaultdict(set)
    for entry in lists:
        reasons[next(iter(release_of(entry)), "")] |= {kept.reason for kept in entry.spec.objects}
    commands = [prune_command(*split_key(key), found) for key, found in sorted(reasons.items()) if key]
    for command in list(filter(None, commands))[:MAX_COMMANDS]:
        note(f"To delete them for good: {command}")
    if advice := unchecked_advice(set().union(*reasons.values())):
        note(advice)
