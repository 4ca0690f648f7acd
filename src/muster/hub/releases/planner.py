"""Decides, for one pass, what becomes of the newest revision and which clusters are sent what."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as altered

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.release import APPROVED, Position, Release, Revision, Rollout, StageStatus
from muster.api.times import duration
from muster.errors import MusterError
from muster.hub.releases.cache import ReleaseCache
from muster.hub.releases.revision_state import RevisionState
from muster.kube.errors import KubeError
from muster.releases import history
from muster.releases import stages as course
from muster.releases.cluster_state import WorksByCluster
from muster.releases.status import RolloutSnapshot, cluster_statuses, failures, stage_statuses
from muster.releases.targets import availability_changed
from muster.releases.waves import make_waves
from muster.rollout.engine import RolloutState

# After the hub starts or a cluster returns, no deadline passes before the agent has had this long to report.
GRACE_SECONDS = 30

PendingWrite = tuple[RevisionState, ManagedCluster, int]  # With the cluster's wave.


@dataclass
class RolloutPlan:
    history: list[Revision]
    picture: RolloutSnapshot
    editions: list[RevisionState]
    sendings: list[PendingWrite]
    failed_stages: list[StageStatus] | None = None


@dataclass(frozen=True)
class RolloutPlanner:
    release: Release
    memory: ReleaseCache
    clusters: Sequence[ManagedCluster]  # The chosen ones.
    works: WorksByCluster
    started: float  # When this controller did.
    now: float

    async def decide(self, revisions: list[Revision]) -> RolloutPlan:
        release, head, good = self.release, revisions[-1], history.fallback(revisions)
        if head.state == "RolledBack" and good:
            return await self._back(revisions, good, release.status.stages)
        decision = await self._towards(revisions, head)
        outcome = decision.picture.course
        if head.state == "Succeeded" or release.spec.paused:
            return decision
        failure = ""
        if outcome.failed:
            clusters = cluster_statuses(release, decision.picture)
            failure = failures(clusters[name] for name in outcome.failed)
            # Someone who has rolled back by hand does not want the revision that they fled from.
            wanted = release.spec.rollout.on_failure == "RollBack" and not head.restores
            if wanted and good and good.digest != head.digest:
                failed = [*revisions[:-1], replace(head, state="RolledBack", failure=failure)]
                try:
                    return await self._back(failed, good, stage_statuses(decision.picture, clusters))
                except KubeError:
                    raise
                except MusterError as error:
                    failure += f". It cannot be rolled back: {error}"
        state = "Failed" if failure else "Succeeded" if outcome.complete else "RollingOut"
        decision.history = [*revisions[:-1], replace(head, state=state, failure=failure)]
        if good and good.digest != head.digest and not outcome.complete:
            await self._keep_up(good, decision)
        return decision

    async def _towards(self, revisions: list[Revision], revision: Revision) -> RolloutPlan:
        release, rollout = self.release, self.release.spec.rollout
        deadline, edition = duration(rollout.deadline), await self.memory.edition(release, revision)
        standings = await edition.standings(self.clusters, self.works)
        for cluster in self.clusters:
            if (standing := standings[cluster.name]).state is RolloutState.PROGRESSING:
                earliest = max(self.started, availability_changed(cluster)) + GRACE_SECONDS - deadline
                standings[cluster.name] = altered(
                    standing, since=max(standing.since, min(earliest, self.now))
                )
        waves = make_waves(Rollout() if revision.restores else rollout, self.clusters, standings)
        if revision.state == "Succeeded":
            outcome = course.everywhere(waves, standings, deadline, self.now)
        else:
            position = release.status.position if release.status.revision == revision.number else Position()
            outcome = course.advance(
                waves,
                standings,
                position,
                deadline=deadline,
                approved=self._approved(revision),
                paused=release.spec.paused,
                now=self.now,
            )
        wave_of = {name: index for index, wave in enumerate(waves) for name in wave.clusters}
        sendings = [
            (edition, each, wave_of[each.name])
            for each in self.clusters
            if each.name in outcome.states and standings[each.name].due
        ]
        return RolloutPlan(
            revisions, RolloutSnapshot(revision, waves, standings, outcome), [edition], sendings
        )

    async def _back(
        self, revisions: list[Revision], good: Revision, stages: list[StageStatus]
    ) -> RolloutPlan:
        return altered(await self._towards(revisions, good), failed_stages=stages)

    async def _keep_up(self, good: Revision, decision: RolloutPlan) -> None:
        """Until its turn comes, a cluster is kept at the last good revision, and a newcomer is given that."""
        standings, reached = decision.picture.standings, decision.picture.course.states
        waiting = [
            x
            for x in self.clusters
            if x.name not in reached
            and (standings[x.name].revision == good.number or x.name not in self.works)
        ]
        if not waiting:
            return
        try:
            edition = await self.memory.edition(self.release, good)
        except KubeError:
            raise
        except MusterError:  # Its content is lost, which must not stop the revision that would replace it.
            return
        decision.editions.append(edition)
        found = await edition.standings(waiting, self.works)
        decision.sendings += [(edition, each, 0) for each in waiting if found[each.name].due]

    def _approved(self, revision: Revision) -> int:
        number, _, stage = self.release.metadata.annotations.get(APPROVED, "").partition("/")
        names = [each.name for each in self.release.spec.rollout.stages]
        return names.index(stage) if number == str(revision.number) and stage in names else -1
