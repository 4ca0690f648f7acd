"""Tells whether a release is a team's, and on which clusters the team's rights are in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from muster.api.builtin import NAMESPACES
from muster.api.query import CONFINES_TEAMS
from muster.api.reasons import release as reasons
from muster.api.release import RELEASE_NAMESPACE, Release
from muster.api.team import TEAM_LABEL, TEAMS
from muster.api.work import APPLIED, WORK_SUMMARIES, WorkSummary
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.bound_sets import BoundSets
from muster.works.reports import current_conditions
from muster.works.teams import TeamScope, grant_name, granted_namespaces, granted_team


class Obstacle(NamedTuple):
    reason: str
    cause: str
    lasting: bool = True


class TeamCaches:
    def __init__(
        self, hub: Manager, controller: Controller, abilities: Callable[[str], Sequence[str]]
    ) -> None:
        self._client, self.abilities, self.bound = hub.client, abilities, BoundSets(hub)
        self.teams, self.works = controller.needs(hub.informers.of(TEAMS)), hub.informers.of(WORK_SUMMARIES)
        self._namespaces = controller.needs(hub.informers.of(NAMESPACES, label=TEAM_LABEL))
        self._plain: dict[
            str, tuple[str, int]
        ] = {}  # By release: its version when its namespace had no label.

    def listen(self, team_changed: Callable[[str], None]) -> None:
        self.teams.listen(lambda old, new: team_changed(team.name) if (team := new or old) else None)
        self._namespaces.listen(lambda old, new: team_changed(x.name) if (x := new or old) else None)

        def work_changed(old: WorkSummary | None, new: WorkSummary | None) -> None:
            for team in granted_team(work) if (work := new or old) else ():
                team_changed(team)

        self.works.listen(work_changed)

    def forget(self, release_key: str) -> None:
        self._plain.pop(release_key, None)

    async def access_of(self, release: Release) -> "TeamAccess":
        """No cache is trusted to say that a namespace is not a team's, since that would lift every limit."""
        namespace, version = release.metadata.namespace, release.spec_version
        if namespace == RELEASE_NAMESPACE:
            return TeamAccess(self)
        if not self._namespaces.get(namespace):
            if self._plain.get(release.key) == version:
                return TeamAccess(self)
            if TEAM_LABEL not in (await self._client.get(NAMESPACES, namespace)).metadata.labels:
                self._plain[release.key] = version
                return TeamAccess(self)
        team = self.teams.get(namespace)
        return TeamAccess(
            self, namespace, TeamScope(namespace, tuple(team.spec.namespaces)) if team else None
        )


@dataclass(frozen=True)
class TeamAccess:
    """For one reconcile. Without a name, the release is no team's and has no limits."""

    caches: TeamCaches
    name: str = ""
    scope: TeamScope | None = None  # None if the Team is gone.

    def reaches(self, cluster: str) -> bool:
        return not self.name or (self._is_bound(cluster) and self.obstacle(cluster) is None)

    def is_losing(self, cluster: str) -> bool:
        """Whether the cluster's agent has yet to be told that the team has lost it."""
        return bool(self.name and not self._is_bound(cluster) and granted_namespaces(self._grant(cluster)))

    def obstacle(self, cluster: str) -> Obstacle | None:
        """Why nothing can be sent to the cluster now."""
        if not self.name:
            return None
        abilities, grant = self.caches.abilities(cluster), self._grant(cluster)
        applied = current_conditions(grant).get(APPLIED) if grant else None
        if self.scope and not self.scope.namespaces:
            return Obstacle(reasons.NO_TEAM_ACCESS, f"the team {self.name} has no namespaces")
        if not (applied and self.scope and granted_namespaces(grant) == self.scope.namespaces):
            return Obstacle(reasons.NO_TEAM_ACCESS, "the team's namespaces are being set up", lasting=False)
        if CONFINES_TEAMS not in abilities:
            cause = "its agent cannot limit a release to its team's rights; install or upgrade Muster's agent"
            return Obstacle(reasons.AGENT_UNSUPPORTED, cause)
        if applied.status != "True":
            return Obstacle(
                reasons.NO_TEAM_ACCESS, f"the team's namespaces cannot be set up: {applied.message}"
            )
        return None

    def _grant(self, cluster: str) -> WorkSummary | None:
        return self.caches.works.get(grant_name(self.name), cluster)

    def _is_bound(self, name: str) -> bool:
        cluster = self.caches.bound.clusters.get(name)
        return bool(self.scope and cluster and self.caches.bound.contain(self.name, cluster))
