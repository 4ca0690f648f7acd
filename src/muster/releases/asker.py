"""Puts questions to clusters' agents, as ClusterQueries on the hub. No query outlives its question."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from muster import clock
from muster.api.builtin import LEASES
from muster.api.cluster import LEASE_NAME, ManagedCluster
from muster.api.meta import Object, object_key
from muster.api.query import (
    ASKER_LABEL,
    CONFINES_TEAMS,
    QUERIES,
    ClusterQuery,
    QuerySpec,
    QueryStatus,
    answered_questions,
)
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden, Invalid, KubeError, NotFound
from muster.releases.targets import why_unreachable
from muster.runtime.informer import Informer

PICKUP_SECONDS = 10  # An agent that needs longer than 2 s for its answer says that it is working on it.
ANSWER_SECONDS = 120
CLEANUP_SECONDS = 5


class NoAnswer(MusterError):
    """The message does not name the cluster, so that clusters can be grouped by it."""


class NotAnswering(NoAnswer):
    """The cluster's agent answers no such questions, so trying again would not help."""


class Asker:
    """One process's questions. `run` must be running while they are asked."""

    def __init__(self, hub: Client, team: str = "") -> None:
        self._team = team
        self._hub, self._id, self._numbers = hub, secrets.token_hex(8), itertools.count(1)
        self._queries = Informer(hub, QUERIES, label=f"{ASKER_LABEL}={self._id}")
        self._queries.listen(self._notify)
        self._changed: dict[str, asyncio.Event] = {}
        self._hub_problem: NoAnswer | None = None
        self._probed = asyncio.Event()

    async def run(self) -> None:
        """Watches for all the answers with one request, until it is cancelled."""
        try:
            await self._hub.peek(QUERIES)
        except NotFound:
            self._hub_problem = NotAnswering("this hub has no ClusterQueries")
        except Forbidden:
            self._hub_problem = NoAnswer("you may not list ClusterQueries")
        self._probed.set()
        await (asyncio.Future() if self._hub_problem else self._queries.run())

    async def watch(self) -> None:
        """In place of `run`, for the hub itself, which learns from its own cache what each agent answers."""
        await self._queries.run()

    async def require_agent(self, cluster: ManagedCluster, question: str) -> None:
        """Raises NoAnswer, without waiting, for a cluster that is known not to answer this kind of question."""
        await self._probed.wait()
        if self._hub_problem:
            raise self._hub_problem
        if why_unreachable(cluster):
            raise NoAnswer("the cluster is unreachable")
        with suppress(Forbidden):  # Then only asking can tell.
            lease = await self._hub.find(LEASES, LEASE_NAME, cluster.name)
            if lease is None or question not in answered_questions(lease):
                raise NotAnswering("the agent does not answer queries")
            if self._team and CONFINES_TEAMS not in answered_questions(lease):
                raise NotAnswering("the agent cannot limit a query to a team's rights")

    async def ask(self, cluster: str, spec: QuerySpec, team: str = "") -> QueryStatus:
        """Raises NoAnswer, or Invalid if the hub rejects the question's contents."""
        name = f"{self._id}-{next(self._numbers)}"
        key = object_key(name, cluster)
        self._changed[key] = asyncio.Event()
        try:
            await self._create(name, cluster, replace(spec, team=team or self._team))
            await self._wait(key, lambda status: status.phase is not None, PICKUP_SECONDS)
            status = await self._wait(key, lambda status: status.finished, ANSWER_SECONDS)
        finally:
            del self._changed[key]
            # By name, since an interrupted request may have created it. If this fails, the agent deletes it later.
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await self._hub.request("DELETE", QUERIES.path(name, cluster))
        if status.phase == "Failed":
            raise NoAnswer(f"the agent could not answer: {status.message}")
        return status

    async def _create(self, name: str, cluster: str, spec: QuerySpec) -> None:
        body = QUERIES.body(name, cluster, {"labels": {ASKER_LABEL: self._id}}, spec=spec)
        try:
            await self._hub.create(QUERIES.seen_as(Object), body)
        except Invalid:
            raise
        except Forbidden:
            raise NoAnswer("you may not create ClusterQueries") from None
        except ApiError as error:
            raise NoAnswer(f"the hub did not take the query: {error}") from None

    async def _wait(self, key: str, reached: Callable[[QueryStatus], bool], seconds: float) -> QueryStatus:
        changed = self._changed[key]
        try:
            async with clock.timeout(seconds):
                while not ((query := self._queries.get(key)) and reached(query.status)):
                    changed.clear()
                    await changed.wait()
                return query.status
        except TimeoutError:
            raise NoAnswer(f"the agent did not answer within {seconds:g} s") from None

    def _notify(self, _old: ClusterQuery | None, new: ClusterQuery | None) -> None:
        if new and (changed := self._changed.get(new.key)):
            changed.set()
