"""Gives each user of a shared dashboard caches of their own, which are filled with that user's rights."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from muster import clock
from muster.admin.teams.lookup import own_team
from muster.admin.teams.transport import TeamTransport
from muster.api.team import TEAMS
from muster.dashboard.hub_probe import HubProbe
from muster.dashboard.logins import Login
from muster.dashboard.oidc import Person
from muster.dashboard.store import HubStore
from muster.errors import MusterError
from muster.kube.client import Client
from muster.runtime.tasks import race

IDLE_SECONDS = 60
MAX_STORES = 200


@dataclass
class _Entry:
    ready: asyncio.Future[HubStore]
    users: int = 0
    last_used: float = 0


class UserStores:
    """`own` is the dashboard's client. It only impersonates, so the API server judges every read and write."""

    def __init__(self, own: Client, probe: HubProbe, tasks: asyncio.TaskGroup) -> None:
        self._own, self._probe, self._tasks = own, probe, tasks
        self._entries: dict[tuple[Person, str | None], _Entry] = {}

    @asynccontextmanager
    async def open(self, login: Login) -> AsyncIterator[HubStore]:
        key = login.person, login.team
        if key not in self._entries:
            if len(self._entries) >= MAX_STORES:
                raise MusterError(f"{MAX_STORES} people have the dashboard open, which is the limit")
            self._entries[key] = _Entry(asyncio.Future())
            self._tasks.create_task(self._run(*key))
        entry = self._entries[key]
        entry.users += 1
        try:
            yield await asyncio.shield(entry.ready)
        finally:
            entry.users, entry.last_used = entry.users - 1, clock.monotonic()

    async def _run(self, person: Person, chosen: str | None) -> None:
        entry = self._entries[person, chosen]

        async def until_idle() -> None:
            while entry.users or clock.monotonic() - entry.last_used < IDLE_SECONDS:
                await clock.sleep(IDLE_SECONDS / 4)

        identity = (
            ("Impersonate-User", person.user),
            *(("Impersonate-Group", group) for group in person.groups),
        )
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(
                    Client(replace(self._own.transport.connection, headers=identity))
                )
                teams = await self._teams_of(person)
                team = await own_team(client, teams if chosen is None else [chosen])
                if team:
                    client = await stack.enter_async_context(Client.over(TeamTransport(client, team)))
                store = HubStore(client, self._probe, team, teams=teams if team or chosen == "" else ())
                entry.ready.set_result(store)
                await race(store.run(), until_idle())
            except MusterError as error:
                entry.ready.set_exception(error)
            finally:
                del self._entries[person, chosen]

    async def _teams_of(self, person: Person) -> list[str]:
        names = {("User", person.user), *(("Group", group) for group in person.groups)}
        return [
            team.name
            for team in await self._own.list(TEAMS)
            if any((x.kind, x.name) in names for x in team.spec.members)
        ]
