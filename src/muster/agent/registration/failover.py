"""Decides which of the configured hubs to join, and when to fail over to another.

An agent keeps its hub until another has given it a credential, so a failover that finds no better hub costs nothing.
It never fails back by itself: every move hands the cluster's objects to another set of works.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from muster import clock
from muster.agent.registration.bootstrap import join_hub
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.hub_candidates import HubCandidate, best_candidate, check_hub
from muster.agent.registration.hub_status import HubStatus
from muster.agent.registration.identity_store import IdentityStore
from muster.agent.settings import AgentSettings
from muster.errors import MusterError, UsageError
from muster.pki.identity import Identity
from muster.runtime import logs
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import gather_all, race

POLL_SECONDS = 0.5
RETRY_SECONDS = 5


class HubSelector:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        paths = settings.bootstrap_kubeconfig, *settings.standby_kubeconfigs
        self._hubs = [BootstrapKubeconfig(path) for path in paths]
        servers = [hub.connection.server for hub in self._hubs]
        if duplicates := [server for server in servers if servers.count(server) > 1]:
            raise UsageError(f"two bootstrap kubeconfigs name {duplicates[0]}; give one for each hub")

    async def watch_kubeconfigs(self) -> None:
        await race(*(hub.watch() for hub in self._hubs))

    def issuer_of(self, identity: Identity) -> BootstrapKubeconfig | None:
        """The hub that the credential is valid for. The check is offline, so the hub's token may have expired."""
        return next((hub for hub in self._hubs if identity.is_valid_for(hub.connection)), None)

    async def join(
        self,
        store: IdentityStore,
        old: Identity,
        on_waiting: Callable[[str], None],
        rejected: Identity | None,
    ) -> None:
        """Gets a credential for an agent without a usable one. Returns when the store is worth reading again."""
        if len(self._hubs) == 1:
            await join_hub(self._hubs[0], store, self._settings, on_waiting, rejected)
            return
        last_server = ""
        with suppress(MusterError):
            last_server = old.connection().server
        # An expired certificate is no reason to fail back to an earlier hub.
        hubs = sorted(self._hubs, key=lambda hub: hub.connection.server != last_server)
        await race(
            self._join_best(hubs, store, on_waiting, rejected),
            store.wait_for(lambda new: new != rejected and self.issuer_of(new) is not None),
        )

    async def fail_over(self, current: BootstrapKubeconfig, status: HubStatus, store: IdentityStore) -> None:
        """Joins another hub once the current one fails. Returns when a credential for another hub is stored."""
        others = [hub for hub in self._hubs if hub is not current]
        if not others:
            await asyncio.Future()
        while True:
            await self._wait_for_lasting_failure(lambda: not status.healthy, lambda: status.denied)
            server = current.connection.server
            cause = "it has denied this cluster" if status.denied else "it has failed for too long"
            logs.warning("looking for another hub", hub=server, cause=cause)
            await race(self._switch(current, others, store), _wait_until_healthy(status))
            if self.issuer_of(await retry_until_ready(store.load)) is not current:
                return
            if status.healthy:
                logs.info("the hub has recovered; staying with it", hub=server)

    async def _switch(
        self, current: BootstrapKubeconfig, others: list[BootstrapKubeconfig], store: IdentityStore
    ) -> None:
        if (identity := await retry_until_ready(store.load)).is_valid_for(current.connection):
            await retry_until_ready(lambda: store.save_standby(identity))
            await self._join_best(others, store, lambda _: None, None)

    async def _join_best(
        self,
        hubs: list[BootstrapKubeconfig],
        store: IdentityStore,
        on_waiting: Callable[[str], None],
        rejected: Identity | None,
    ) -> None:
        chosen = await _wait_for_candidate(hubs, store, on_waiting)
        logs.info("joining a hub", hub=chosen.hub.connection.server)
        if identity := chosen.standby_identity:
            await retry_until_ready(lambda: store.save(identity))
        else:
            await race(
                join_hub(chosen.hub, store, self._settings, on_waiting, rejected),
                self._wait_until_unusable(chosen.hub, store),
            )

    async def _wait_until_unusable(self, hub: BootstrapKubeconfig, store: IdentityStore) -> None:
        """Returns when the hub that is being joined denies the cluster, or has failed for the hub timeout."""
        latest = HubCandidate(hub)

        async def keep_checking() -> None:
            nonlocal latest
            while True:
                await clock.sleep(RETRY_SECONDS)
                latest = await check_hub(hub, store)

        await race(
            keep_checking(),
            self._wait_for_lasting_failure(lambda: bool(latest.problem), lambda: latest.denied),
        )

    async def _wait_for_lasting_failure(
        self, failing: Callable[[], bool], denied: Callable[[], bool]
    ) -> None:
        """Counts polls, not time: a process that was suspended has not seen the hub fail meanwhile."""
        failed_polls = 0
        while failed_polls * POLL_SECONDS < self._settings.hub_timeout_seconds and not denied():
            await clock.sleep(POLL_SECONDS)
            failed_polls = failed_polls + 1 if failing() else 0


async def _wait_for_candidate(
    hubs: list[BootstrapKubeconfig], store: IdentityStore, on_waiting: Callable[[str], None]
) -> HubCandidate:
    logged = ""
    while True:
        candidates = await gather_all(*(check_hub(hub, store) for hub in hubs))
        if best := best_candidate(candidates):
            return best
        problems = "; ".join(candidate.problem for candidate in candidates)
        on_waiting(f"no hub can be used: {problems}")
        if problems != logged:
            logs.warning("no hub can be used; retrying", causes=problems)
            logged = problems
        await clock.sleep(RETRY_SECONDS)


async def _wait_until_healthy(status: HubStatus) -> None:
    while not status.healthy:
        await clock.sleep(POLL_SECONDS)
