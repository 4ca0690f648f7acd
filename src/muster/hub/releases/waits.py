"""Holds back what has to wait on a cluster.

A revision waits for its dependencies and its window, unless it is a rollback. Pruning waits for a release that may
be taking the objects over.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from muster.api.reasons import release as reasons
from muster.api.release import PRUNE_NOW, SKIP_WINDOWS, Release, Revision
from muster.api.times import timestamp
from muster.hub.releases.dependencies import Dependencies
from muster.hub.releases.successors import Successors
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.waves import Wave
from muster.releases.windows import next_open
from muster.rollout.engine import RolloutState

_FAR_SECONDS = 3600


class Waits:
    """For one reconcile. No deadline runs while a cluster waits."""

    def __init__(
        self,
        release: Release,
        works: WorksByCluster,
        dependencies: Dependencies,
        successors: Successors,
        now: float,
    ) -> None:
        self._release, self._works, self._dependencies, self._now = release, works, dependencies, now
        self._successors = successors
        self.recheck: float | None = None

    def for_dependencies(
        self, revision: Revision, progress: dict[str, ClusterProgress], *, rollback: bool
    ) -> None:
        for name in self._unbegun(progress, list(progress) if self._release.spec.depends_on else []):
            if not (rollback and self._works.get(name)) and (
                cause := self._dependencies.obstacle(self._release, name, is_proven=revision.succeeded)
            ):
                progress[name] = self._waiting(progress[name], reasons.DEPENDENCY_WAITING, cause)

    def for_windows(
        self, revision: Revision, progress: dict[str, ClusterProgress], waves: Sequence[Wave]
    ) -> None:
        """A cluster that has nothing yet gets a proven revision at once, or a failover would have to wait."""
        if self._release.metadata.annotations.get(SKIP_WINDOWS) == str(revision.number):
            return
        opening: dict[int, float | None] = {}
        for wave in waves:
            for name in self._unbegun(progress, wave.clusters if wave.windows else ()):
                if wave.stage not in opening:
                    opening[wave.stage] = next_open(wave.windows, self._now)
                if (opens := opening[wave.stage]) != self._now and (
                    self._works.get(name) or not revision.succeeded
                ):
                    when = f"which opens at {timestamp(opens)}" if opens else "and none is in sight"
                    cause = f"it waits for its window, {when}"
                    progress[name] = self._waiting(progress[name], reasons.OUTSIDE_WINDOW, cause)
                    self.recheck = min(
                        self.recheck or _FAR_SECONDS, opens - self._now if opens else _FAR_SECONDS
                    )

    async def for_successors(self, revision: Revision, progress: dict[str, ClusterProgress]) -> None:
        """Such a cluster counts as healthy, since its successor may in turn depend on this release."""
        if not self._release.spec.is_built:
            return
        for name, found in progress.items():
            # The same commit may make the other release drop the object, so only the deadline rolls this one back.
            if found.reason == reasons.OBJECT_CONFLICT and found.due and found.last_good:
                progress[name] = replace(found, state=RolloutState.PROGRESSING)
        retaining = {name: self._works[name] for name, x in progress.items() if x.due and x.retained}
        if not retaining or self._release.metadata.annotations.get(PRUNE_NOW) == str(revision.number):
            return
        for name, cause in (await self._successors.causes(self._release, retaining)).items():
            progress[name] = replace(progress[name], spares_retained=True)
            if progress[name].step == "Pruning" and progress[name].complete:
                progress[name] = replace(
                    progress[name],
                    state=RolloutState.SUCCEEDED,
                    due=False,
                    applied=True,
                    reason=reasons.SUCCESSOR_WAITING,
                    cause=cause,
                )

    def _unbegun(self, progress: Mapping[str, ClusterProgress], names: Sequence[str]) -> list[str]:
        return [
            name
            for name in names
            if progress[name].due and progress[name].wave is None and not progress[name].blocked
        ]

    def _waiting(self, progress: ClusterProgress, reason: str, cause: str) -> ClusterProgress:
        return replace(
            progress,
            state=RolloutState.PROGRESSING,
            step="Waiting",
            due=False,
            since=self._now,
            reason=reason,
            cause=cause,
        )
