"""What a revision would do, with the clusters grouped by outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.api.query import ObjectChange
from muster.api.reasons.kept import SHARED
from muster.api.reasons.release import OBJECT_CONFLICT
from muster.manifests.identity import Identity, title
from muster.releases.changes import change_of, diff_lines


class PredictedFailure(NamedTuple):
    reason: str
    message: str


@dataclass
class ReleaseDiff:
    """The names of the clusters, grouped by what would happen to them."""

    changed: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # By the lines of their diff.
    unchanged: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # Not selected, but not pruned either.
    failing: dict[PredictedFailure, list[str]] = field(default_factory=dict)
    adopting: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # By the objects' titles.
    unanswered: dict[str, list[str]] = field(default_factory=dict)  # By the cause.
    unrendered: dict[str, list[str]] = field(default_factory=dict)  # Likewise. Nothing is known of these.
    having: dict[frozenset[Identity], list[str]] = field(default_factory=dict)  # By the revision's objects.
    leaving: dict[tuple[Identity, str], list[str]] = field(default_factory=dict)  # By object and line.
    conflicts: dict[PredictedFailure, Identity] = field(default_factory=dict)

    def add(self, cluster: str, changes: Sequence[ObjectChange], hooks: Sequence[str] = ()) -> None:
        failures = [change for change in changes if change.action == "Fail"]
        for change in failures:
            failure = self.add_failure(cluster, change.reason, f"{title(change.identity)}: {change.message}")
            if change.reason == OBJECT_CONFLICT:
                self.conflicts[failure] = change.identity
        if adopted := tuple(sorted(title(change.identity) for change in changes if change.adopted)):
            self.adopting.setdefault(adopted, []).append(cluster)
        for change in changes:
            if change.action in ("Delete", "Keep") and change.reason != SHARED:
                self.leaving.setdefault((change.identity, diff_lines([change])[0]), []).append(cluster)
        if lines := (*diff_lines(changes), *hooks):
            self.changed.setdefault(lines, []).append(cluster)
        elif not failures:
            self.unchanged.append(cluster)

    def add_failure(self, cluster: str, reason: str, message: str) -> PredictedFailure:
        failure = PredictedFailure(reason, message)
        self.failing.setdefault(failure, []).append(cluster)
        return failure


def account_for_moves(old_name: str, old: ReleaseDiff, new_name: str, new: ReleaseDiff) -> None:
    """Each was compared on its own, so an object that moves shows as a deletion here and a conflict there."""
    for (which, line), clusters in old.leaving.items():
        taking = {x for objects, names in new.having.items() if which in objects for x in names}
        if not (moving := taking.intersection(clusters)):
            continue
        _rewrite(old, moving, line, change_of(which, "Keep", message=f"it moves to {new_name}"))
        for failure in [x for x in new.failing if new.conflicts.get(x) == which]:
            failing = new.failing.pop(failure)
            if others := [x for x in failing if x not in moving]:
                new.failing[failure] = others
            arrival = change_of(which, "Update", message=f"it moves from {old_name}, and is changed")
            _rewrite(new, moving.intersection(failing), None, arrival)


def _rewrite(diff: ReleaseDiff, clusters: set[str], line: str | None, change: ObjectChange) -> None:
    """Puts the change in the place of `line`, or else at the end."""
    (written,) = diff_lines([change])
    lines_of = dict.fromkeys(clusters, tuple[str, ...]())
    lines_of |= {name: lines for lines, names in diff.changed.items() for name in names}
    diff.changed = {}
    for name, lines in sorted(lines_of.items()):
        if name in clusters:
            lines = tuple(written if x == line else x for x in lines) if line else (*lines, written)
        diff.changed.setdefault(lines, []).append(name)
