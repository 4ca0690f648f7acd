"""Maintains each Team's namespace, set bindings, service account and RBAC on the hub.

Watches teams and those objects. When a Team goes, so does all access. Its namespace stays, with whatever is in it.
"""

from collections.abc import Collection

from muster.api.builtin import NAMESPACES, RBAC, ROLE_BINDINGS, SELF_SUBJECT_REVIEWS, SERVICE_ACCOUNTS
from muster.api.cluster import SET_BINDINGS
from muster.api.conditions import condition, merged
from muster.api.meta import Json, Object
from muster.api.reasons import team as reasons
from muster.api.team import READY, TEAM_LABEL, TEAMS, TEAMS_NAMESPACE, Team, TeamStatus
from muster.hub.objects import ensure, ensure_absent
from muster.install.team_rbac import HUB_ROLE, MEMBER_ROLE
from muster.kube.absence import find_strictly
from muster.runtime.controller import MAX_RETRY_SECONDS, Controller, namespace_of
from muster.runtime.manager import Manager


class TeamController(Controller):
    name = "teams"
    workers = 2

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._hub_user = hub.client, ""
        self._teams = self.watch(hub.informers.of(TEAMS), when=lambda team: team.metadata.generation)
        self._namespaces = self.watch(hub.informers.of(NAMESPACES, label=TEAM_LABEL))
        self._accounts = self.watch(
            hub.informers.of(SERVICE_ACCOUNTS, TEAMS_NAMESPACE, label=TEAM_LABEL), _name
        )
        self._roles = self.watch(hub.informers.of(ROLE_BINDINGS, label=TEAM_LABEL), namespace_of)
        self._sets = self.watch(
            hub.informers.of(SET_BINDINGS), namespace_of, when=lambda x: x.metadata.generation
        )

    async def reconcile(self, key: str) -> float | None:
        team = self._teams.get(key)
        if team is None or team.deleting:
            await self._revoke(key)
            return None
        namespace = self._namespaces.get(key) or await self._client.find(NAMESPACES, key)
        if namespace and TEAM_LABEL not in namespace.metadata.labels:
            message = (
                f"the hub has a namespace {key} already; label it {TEAM_LABEL}={key} to give it to the team"
            )
            await self._report(team, reasons.NAMESPACE_TAKEN, message)
            return MAX_RETRY_SECONDS  # No event would say that it is gone.
        if namespace and namespace.deleting:
            await self._report(team, reasons.NAMESPACE_TERMINATING, "its namespace is being deleted")
            return None
        if namespace is None:
            await self._namespaces.create(NAMESPACES.body(key, "", _labelled(key)))
        await self._unbind_sets(key, team.spec.cluster_sets)
        await ensure(self._roles, _binding(key, HUB_ROLE, [_subject("User", await self._own_user())]))
        await ensure(self._accounts, _account(key))
        members = [_subject(member.kind, member.name) for member in team.spec.members]
        account = {"kind": SERVICE_ACCOUNTS.kind, "name": key, "namespace": TEAMS_NAMESPACE}
        await ensure(self._roles, _binding(key, MEMBER_ROLE, [account, *members]))
        for name in team.spec.cluster_sets:
            await ensure(self._sets, SET_BINDINGS.body(name, key, _labelled(key), spec={"clusterSet": name}))
        await self._report(team, reasons.SET_UP, "")
        return None

    async def _revoke(self, name: str) -> None:
        """The hub keeps its own access, which it needs in order to remove the team's releases."""
        if not (self._namespaces.get(name) or self._accounts.get(name, TEAMS_NAMESPACE)):
            return
        if (live := await find_strictly(self._client, TEAMS, name)) is None or live.deleting:
            await ensure_absent(self._roles, _binding(name, MEMBER_ROLE, []), bypass_cache=False)
            await ensure_absent(self._accounts, _account(name), bypass_cache=False)
            if self._namespaces.get(name):
                await self._unbind_sets(name, ())

    async def _unbind_sets(self, namespace: str, staying: Collection[str]) -> None:
        for binding in self._sets.by_namespace()[namespace]:
            if binding.name not in staying and not binding.deleting:
                team = await find_strictly(self._client, TEAMS, namespace)
                if team is None or team.deleting or binding.name not in team.spec.cluster_sets:
                    await self._sets.delete(binding)

    async def _own_user(self) -> str:
        if not self._hub_user:
            review = await self._client.create(SELF_SUBJECT_REVIEWS, {})
            self._hub_user = review.json()["status"]["userInfo"]["username"]
        return self._hub_user

    async def _report(self, team: Team, reason: str, message: str) -> None:
        ready = condition(READY, reason == reasons.SET_UP, reason, message, team.metadata.generation)
        await self._teams.update_status(team, TeamStatus(merged(team.status.conditions, ready)))


def _name(obj: Object) -> list[str]:
    return [obj.name]


def _labelled(team: str) -> Json:
    return {"labels": {TEAM_LABEL: team}}


def _account(team: str) -> Json:
    """It is not in the team's own namespace, where a member could get a lasting token for it by creating a Secret."""
    return SERVICE_ACCOUNTS.body(team, TEAMS_NAMESPACE, _labelled(team))


def _subject(kind: str, name: str) -> Json:
    return {"apiGroup": RBAC, "kind": kind, "name": name}


def _binding(team: str, role: str, subjects: list[Json]) -> Json:
    role_ref = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return ROLE_BINDINGS.body(role, team, _labelled(team), roleRef=role_ref, subjects=subjects)
