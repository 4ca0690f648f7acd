"""Decides who may reach which cluster, and which agent is which cluster's. Watches clusters, teams and sets."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from muster import clock
from muster.api import gateway
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find
from muster.api.team import TEAMS
from muster.gateway.reviews import Caller, Refusal, Reviews, User
from muster.kube.errors import KubeError
from muster.pki.users import cluster_of
from muster.runtime.manager import Manager
from muster.scheduling.bound_sets import BoundSets

RECHECK_SECONDS = 5
UNCONFIRMED_SECONDS = 60  # How long a stream outlives a hub that cannot say whether it is still allowed.


async def keep_confirming(check: Callable[[], Awaitable[object]]) -> NoReturn:
    """Repeats a check of access, and raises once that is revoked."""
    confirmed = clock.monotonic()
    while clock.monotonic() - confirmed < UNCONFIRMED_SECONDS:
        await clock.sleep(RECHECK_SECONDS)
        try:
            async with asyncio.timeout(RECHECK_SECONDS):
                await check()
            confirmed = clock.monotonic()
        except (KubeError, TimeoutError):
            continue
        except Refusal as refusal:
            if refusal.status != 429:
                raise
    raise Refusal(503, "the hub does not confirm that this is still allowed")


class Access:
    def __init__(self, hub: Manager) -> None:
        self.reviews, self.clusters = Reviews(hub.client), hub.informers.of(CLUSTERS)
        self._teams, self._bound = hub.informers.of(TEAMS), BoundSets(hub)

    async def identify(self, caller: Caller) -> tuple[User, str]:
        """The user to act as and, if that is another, the name of the caller."""
        own = await self.reviews.authenticate(caller)
        user = await self.reviews.impersonated(caller, own)
        return user, "" if user is own else own.name

    async def authorize(self, user: User, name: str, team_name: str) -> frozenset[str]:
        """Returns a team's namespaces and role. To a stranger, a cluster that does not exist looks like any other."""
        if not await self.reviews.may_connect(user, name, team_name):
            what = f"act as the team {team_name}" if team_name else f"reach the cluster {name}"
            needed = f"{gateway.ACCESS_VERB} on {gateway.ACCESS_RESOURCE}.{gateway.ACCESS_GROUP}"
            raise Refusal(403, f"{user.name} may not {what}; that needs the permission {needed} on the hub")
        cluster = self.clusters.get(name)
        if not team_name:
            if cluster is None:
                raise Refusal(503, f"there is no cluster {name}")
            return frozenset()
        team = self._teams.get(team_name)
        if not (team and not team.deleting and cluster and self._bound.contain(team_name, cluster)):
            raise Refusal(403, f"the team {team_name} does not have the cluster {name}")
        return frozenset([*team.spec.namespaces, f"role/{team.spec.role}"])

    def cluster_of_agent(self, user: str) -> str:
        """Empty unless it is the agent of an accepted cluster, at this moment."""
        cluster = self.clusters.get(cluster_of(user))
        is_own = cluster and (cluster.agent_user == user or cluster.has_unrecorded_agent)
        return cluster.name if cluster and is_own and cluster.takes_work else ""

    def why_absent(self, name: str) -> str:
        cluster = self.clusters.get(name)
        if cluster is None or not cluster.takes_work:
            return "the hub does not accept it"
        if (state := find(cluster.status.conditions, gateway.TUNNEL_CONNECTED)) is None:
            return "its agent has never opened one, and may be OCM's or an older Muster's"
        return (
            "its agent is not connected"
            if state.status == "True"
            else state.message[:1].lower() + state.message[1:]
        )
