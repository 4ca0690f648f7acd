"""Tells a release on which clusters those that it depends on are healthy, and where others still need it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from muster.api.meta import object_key
from muster.api.release import Release, ReleaseSpec, Revision
from muster.releases import dependencies
from muster.releases.status import RolloutSnapshot
from muster.rollout.engine import RolloutState
from muster.runtime.informer import Informer
from muster.text import listed


class _Health(NamedTuple):
    version: tuple[str, int]
    revision: int
    rolled_back: bool
    clusters: Mapping[str, bool]  # The selected ones, and whether each is healthy with what it should have.


class Dependencies:
    def __init__(
        self,
        releases: Informer[Release],
        is_on: Callable[[Release, str], bool],
        wake: Callable[[set[str]], None],
    ) -> None:
        self._releases, self._is_on, self._wake = releases, is_on, wake
        self._dependents = releases.index("depends on", _dependency_keys)
        self._waiting = releases.index("waits for", dependencies.awaited_keys)
        self._health: dict[str, _Health] = {}
        releases.listen(self._release_changed)

    def check(self, release: Release) -> None:
        dependencies.check_no_cycle(release.name, self._specs(release))

    def publish(self, release: Release, head: Revision, snapshot: RolloutSnapshot) -> None:
        if not self._dependents[release.key]:
            return self.forget(release.key)
        healthy = {
            name: snapshot.stages.states.get(name) is RolloutState.SUCCEEDED and not progress.blocked
            for name, progress in snapshot.clusters.items()
        }
        health = _Health(release.spec_version, head.number, head.state == "RolledBack", healthy)
        if self._health.get(release.key) != health:
            self._health[release.key] = health
            self._wake({dependent.key for dependent in self._dependents[release.key]})

    def forget(self, key: str) -> None:
        self._health.pop(key, None)

    def obstacle(self, release: Release, cluster: str, *, is_proven: bool) -> str:
        """Only a revision that `is_proven` elsewhere can do with what a dependency was rolled back to."""
        for name in release.spec.depends_on:
            other = self._releases.get(name, release.metadata.namespace)
            health = self._health.get(other.key) if other else None
            if other is None or other.deleting:
                return f"it depends on {name}, which {'is being deleted' if other else 'does not exist'}"
            if health is None or health.version != other.spec_version:
                return f"it waits for {name}"
            if cluster not in health.clusters:
                return f"it depends on {name}, which does not select this cluster"
            if health.rolled_back and not is_proven:
                return f"it depends on {name}, whose revision {health.revision} was rolled back"
            if not health.clusters[cluster]:
                return f"it waits for revision {health.revision} of {name} to be healthy"
        return ""

    def why_needed(self, release: Release, cluster: str) -> str:
        """In a cycle none would ever go, so there the order does not count."""
        needing = sorted(x.name for x in self._dependents[release.key] if self._is_on(x, cluster))
        if not needing or dependencies.find_cycle(release.name, self._specs(release)):
            return ""
        return f"it stays until what depends on it is removed: {listed(needing)}"

    def left(self, key: str) -> None:
        """A release has lost a work or a record on some cluster."""
        if release := self._releases.get(key):
            self._wake(set(_dependency_keys(release)))

    def _release_changed(self, old: Release | None, new: Release | None) -> None:
        if not (old and new and old.spec_version == new.spec_version):
            for release in filter(None, (old, new)):
                self._wake({*_dependency_keys(release), *(x.key for x in self._waiting[release.key])})

    def _specs(self, release: Release) -> Callable[[str], ReleaseSpec | None]:
        return lambda name: x.spec if (x := self._releases.get(name, release.metadata.namespace)) else None


def _dependency_keys(release: Release) -> list[str]:
    return [object_key(name, release.metadata.namespace) for name in release.spec.depends_on]
