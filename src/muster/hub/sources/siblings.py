"""Tells a release that drops objects when the other releases of its source have been built at the same commit.

Only then is it known whether the commit has moved those objects to one of them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from muster import clock
from muster.api.release import Release


class _Attempt(NamedTuple):
    commit: str
    failure: object  # What the build had read when it was held. None if it was not.
    changed: float  # When it first ended that way.


class Siblings:
    """After a restart every failure counts as new, which only makes dropped objects stay longer."""

    def __init__(self, due_commit: Callable[[Release], str]) -> None:
        """`due_commit` is the one that a release would be built from now, or empty if there is none."""
        self._due_commit = due_commit
        self._arrivals: dict[str, tuple[str, float]] = {}  # By source: its commit, and when that was fetched.
        self._attempts: dict[str, _Attempt] = {}
        self._since: dict[str, float] = {}  # By release: when the commit came for which it waits.
        self._waiting: dict[str, set[str]] = {}  # By the release that they wait for.

    def fetched(self, source: str, commit: str) -> None:
        if self._arrivals.get(source, ("", 0))[0] != commit:
            self._arrivals[source] = commit, clock.monotonic()

    def arrival(self, source: str) -> float:
        return self._arrivals.get(source, ("", 0))[1]

    def attempted(self, key: str, commit: str, failure: object) -> set[str]:
        """Returns the releases that have been waiting for this one."""
        last = self._attempts.get(key)
        changed = last.changed if last and last.failure == failure else clock.monotonic()
        self._attempts[key] = _Attempt(commit, failure, changed)
        return self._waiting.pop(key, set())

    def forget(self, key: str) -> set[str]:
        """Returns the releases that have been waiting for this one."""
        self._attempts.pop(key, None)
        self._since.pop(key, None)
        return self._waiting.pop(key, set())

    def are_built(self, release: Release, arrival: float, others: Iterable[Release]) -> bool:
        """`arrival` is that of the commit which the release has dropped objects for, unless it waits already."""
        since = self._since.setdefault(release.key, arrival)
        # A follower is built only after a promotion, which may itself wait for the release.
        rivals = (x for x in others if x.key != release.key and (release.spec.follows or not x.spec.follows))
        if behind := [other for other in rivals if not other.deleting and self._is_behind(other, since)]:
            self._waiting.setdefault(behind[-1].key, set()).add(release.key)  # It is the last to be built.
        else:
            del self._since[release.key]
        return not behind

    def _is_behind(self, release: Release, since: float) -> bool:
        """One that was broken before, and whose files are as they were then, has been given nothing."""
        attempt = self._attempts.get(release.key)
        if attempt is None or self._due_commit(release) not in ("", attempt.commit):
            return True
        return attempt.failure is not None and attempt.changed >= since
