"""Answers TeamRequests, and deletes those that are left behind.

RBAC cannot grant "the works with this label", so a team's commands read and ask through the hub. Whoever may create a
request in a team's namespace acts as that team. Each team has its own share of concurrent requests.
"""

import asyncio
import secrets
import zlib
from collections import defaultdict
from contextlib import suppress

import msgspec

from muster import clock
from muster.api.builtin import LEASES
from muster.api.cluster import CLUSTER_LABEL, LEASE_NAME
from muster.api.meta import Object
from muster.api.query import CONFINES_TEAMS, answered_questions
from muster.api.team import TEAM_REQUESTS, TEAMS, TeamRequest, TeamRequestStatus
from muster.errors import MusterError
from muster.formats.packing import MAX_PACKED_BYTES
from muster.hub.teams.forwarding import Forwarder
from muster.hub.teams.view import Denied, TeamView
from muster.kube.errors import ApiError, KubeError, NotFound
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.bound_sets import BoundSets

EXPIRY_SECONDS = 120
REQUESTS_PER_TEAM, WATCHES_PER_TEAM = 4, 64
_HEADS = TEAM_REQUESTS.seen_as(Object)  # A team must not be able to fill the hub's memory.


class RelayController(Controller):
    name = "team-requests"
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._bound, self._salt = hub.client, BoundSets(hub), secrets.token_hex()
        self._requests = self.watch(hub.informers.of(_HEADS), when=lambda request: request.metadata.uid)
        self._teams = self.needs(hub.informers.of(TEAMS))
        self._leases = self.needs(hub.informers.of(LEASES, label=CLUSTER_LABEL))
        self.caches += [self._bound.clusters, self._bound.sets, self._bound.bindings]
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(REQUESTS_PER_TEAM))
        self._watches = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(WATCHES_PER_TEAM))
        self._tasks = asyncio.TaskGroup()
        self._answers: dict[str, tuple[asyncio.Task[None], float]] = {}  # With the time at which it expires.

    async def run(self) -> None:
        async with self._tasks:
            await super().run()

    async def reconcile(self, key: str) -> float | None:
        """A watch takes many seconds, so answers do not hold a worker."""
        if (head := self._requests.get(key)) is None:
            if key in self._answers:
                self._answers.pop(key)[0].cancel()
            return None
        if key not in self._answers:
            self._answers[key] = (
                self._tasks.create_task(self._answer(head)),
                clock.monotonic() + EXPIRY_SECONDS,
            )
        if (left := self._answers[key][1] - clock.monotonic()) > 0:
            return left
        await self._requests.delete(head)
        return None

    async def _answer(self, head: Object) -> None:
        team = head.metadata.namespace
        try:
            async with self._slots[team]:
                request = await self._client.get(TEAM_REQUESTS, head.name, team)
                if request.status.code:
                    return None
                if not request.spec.query.get("watch"):
                    return await self._respond(request)
            request.spec.body = b""
            async with self._watches[team]:
                return await self._respond(request)
        except NotFound:  # The command has given up.
            return None
        except Exception as error:
            logs.failure("cannot answer a team's request", error, request=head.key)

    async def _respond(self, request: TeamRequest) -> None:
        try:
            view = self._view_of(request.metadata.namespace)
            body = await Forwarder(self._client, view, self._confines, request.spec).forward()
            status = TeamRequestStatus(200, await asyncio.to_thread(zlib.compress, body))
            if len(status.body) > MAX_PACKED_BYTES:
                status = _failure(ApiError(413, {"message": "the response is larger than 1 MB, compressed"}))
        except (MusterError, msgspec.DecodeError, RecursionError) as error:
            status = _failure(error)
        patch = {"metadata": {"uid": request.metadata.uid}, "status": status}
        with suppress(NotFound):
            await self._client.patch(_HEADS, request.name, request.metadata.namespace, patch, "status")

    def _view_of(self, team: str) -> TeamView:
        if (found := self._teams.get(team)) is None or found.deleting:
            raise Denied(f"there is no team {team}")
        bound = self._bound

        def has_cluster(name: str) -> bool:
            return (cluster := bound.clusters.get(name)) is not None and bound.contain(team, cluster)

        sets = {binding.name for binding in bound.bindings.by_namespace()[team] if not binding.deleting}
        return TeamView(team, sets, has_cluster, self._salt)

    def _confines(self, cluster: str) -> bool:
        lease = self._leases.get(LEASE_NAME, cluster)
        return lease is not None and CONFINES_TEAMS in answered_questions(lease)


def _failure(error: Exception) -> TeamRequestStatus:
    status = {"message": str(error)}
    if isinstance(error, ApiError):
        body = status | {"reason": error.reason, "details": error.details}
        return TeamRequestStatus(error.code, zlib.compress(msgspec.json.encode(body)))
    code = 403 if isinstance(error, Denied) else 503 if isinstance(error, KubeError) else 400
    return TeamRequestStatus(code, zlib.compress(msgspec.json.encode(status)))
