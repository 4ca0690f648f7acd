"""Maintains each team's grant on each cluster of its sets. A key is TEAM/CLUSTER.

Watches teams, sets and their bindings, clusters, and the grants. Deleting a grant deletes only RoleBindings.
"""

from muster.api.builtin import NAMESPACES
from muster.api.cluster import CLEANUP_PRIORITY, CLUSTERS, ManagedCluster
from muster.api.meta import object_key, split_key
from muster.api.team import GRANTED_NAMESPACES, TEAM_LABEL, TEAMS, Team
from muster.api.work import KEEP_OBJECTS, RESTORED, WORK_SUMMARIES, WorkSummary
from muster.kube.absence import find_strictly
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.bound_sets import BoundSets, is_bound_on_server
from muster.works.spec_stamp import Stamp, last_stamp
from muster.works.teams import grant_name, grant_spec, granted_team
from muster.works.writer import Owner, WorkChange, WorkWriter

RECHECK_SECONDS = 2  # While the caches are behind.


class GrantController(Controller):
    name = "team-grants"
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._bound, self._works = BoundSets(hub), hub.informers.of(WORK_SUMMARIES)
        self._writer, self._by_team = (
            WorkWriter.through(self._works),
            self._works.index("grant", granted_team),
        )
        self._teams = hub.informers.of(TEAMS)
        self.watch(
            self._teams, lambda team: self._keys_of(team.name), when=lambda team: team.metadata.generation
        )
        self._namespaces = self.watch(
            hub.informers.of(NAMESPACES, label=TEAM_LABEL), lambda x: self._keys_of(x.name)
        )
        self.watch(
            self._bound.bindings, lambda x: self._keys_of(x.metadata.namespace), when=lambda x: x.deleting
        )
        self.watch(
            self._bound.sets,
            lambda _: [key for team in self._teams for key in self._keys_of(team.name)],
            when=lambda cluster_set: cluster_set.metadata.generation,
        )
        self.watch(
            self._bound.clusters,
            lambda cluster: [
                object_key(cluster.name, x.name) for x in self._teams if self._bound.contain(x.name, cluster)
            ],
            when=lambda cluster: (cluster.metadata.labels, cluster.takes_work),
        )
        self.watch(
            self._works, lambda work: [object_key(work.metadata.namespace, x) for x in granted_team(work)]
        )

    async def reconcile(self, key: str) -> float | None:
        cluster_name, team_name = split_key(key)
        team, cluster = self._teams.get(team_name), self._bound.clusters.get(cluster_name)
        grant = self._works.get(grant_name(team_name), cluster_name)
        if cluster is None or (grant and grant.deleting):
            return None
        if team and self._is_due(team, cluster):
            if cluster.takes_work and not (grant and KEEP_OBJECTS in grant.metadata.annotations):
                await self._write(team, cluster_name, grant)
        elif grant and granted_team(grant):
            if await self._is_due_on_server(team_name, cluster_name):
                return RECHECK_SECONDS
            await self._writer.delete(grant, "its team no longer has the cluster")
        return None

    async def _is_due_on_server(self, name: str, cluster_name: str) -> bool:
        client = self._works.client
        team, cluster = (
            await find_strictly(client, TEAMS, name),
            await find_strictly(client, CLUSTERS, cluster_name),
        )
        namespace = await find_strictly(client, NAMESPACES, name)
        if not (team and team.spec.namespaces and not team.deleting and cluster and namespace):
            return False
        return TEAM_LABEL in namespace.metadata.labels and await is_bound_on_server(client, name, cluster)

    def _is_due(self, team: Team, cluster: ManagedCluster) -> bool:
        is_active = team.spec.namespaces and not team.deleting and self._namespaces.get(team.name)
        return bool(is_active) and self._bound.contain(team.name, cluster)

    async def _write(self, team: Team, cluster: str, grant: WorkSummary | None) -> None:
        spec, name = grant_spec(team), grant_name(team.name)
        stamp = Stamp.of(spec, grant.metadata.generation if grant else 1)
        change = WorkChange(
            None if grant and granted_team(grant) and last_stamp(grant) == stamp else spec,
            {TEAM_LABEL: team.name},
            # It outlasts the team's works when the cluster leaves. After a restore, only the Team counts.
            {GRANTED_NAMESPACES: ",".join(team.spec.namespaces), CLEANUP_PRIORITY: "100", RESTORED: None},
            stamp,
        )
        if grant and granted_team(grant):
            await self._writer.update(grant, change)
        else:
            owner = Owner(team.name, lambda work: "".join(granted_team(work)), "the hub")
            await self._writer.create(name, cluster, change, owner)

    def _keys_of(self, team: str) -> set[str]:
        clusters = {work.metadata.namespace for work in self._by_team[team]}
        if self._teams.get(team):
            clusters |= {
                cluster.name for cluster in self._bound.clusters if self._bound.contain(team, cluster)
            }
        return {object_key(cluster, team) for cluster in clusters}
