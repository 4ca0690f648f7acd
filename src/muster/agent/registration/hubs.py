"""The hubs that an agent may use, in order: which to join, and when to leave one for another.

An agent keeps its hub until another has given it a credential, so a failover that finds no better hub costs nothing.
It never moves back by itself: every move hands the cluster's objects to another set of works.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from muster import clock
from muster.agent.registration.bootstrap import BootstrapFile, enrol, explained, require_cluster_api
from muster.agent.registration.identity import Identity, IdentityStore
from muster.agent.registration.link import Link
from muster.agent.settings import AgentSettings
from muster.api.builtin import SIGNING_REQUESTS
from muster.api.cluster import ACCEPTED, CLUSTER_LABEL, CLUSTERS
from muster.api.conditions import find
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.own_access import permitted
from muster.pki.requests import Ineligible, agent_user, requested_user
from muster.runtime import logs
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import gather_all, race

CHECK_SECONDS = 0.5
RETRY_SECONDS = 5
ANSWER_SECONDS = 15
_NEEDED = (CLUSTERS, "create get"), (SIGNING_REQUESTS, "create get list watch")


@dataclass(frozen=True)
class Offer:
    """What one hub would do for this cluster."""

    hub: BootstrapFile
    problem: str = ""  # Why it cannot be used, if it cannot.
    denied: bool = False
    held_back: bool = False  # Someone has created the cluster there, unaccepted, to steer it elsewhere.
    spare: Identity | None = None  # A credential from an earlier stay, which it still takes.


def best(offers: list[Offer]) -> Offer | None:
    return min((each for each in offers if not each.problem), key=lambda each: each.held_back, default=None)


class Hubs:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        paths = settings.bootstrap_kubeconfig, *settings.standby_kubeconfigs
        self._files = [BootstrapFile(path) for path in paths]
        servers = [each.connection.server for each in self._files]
        if twice := [server for server in servers if servers.count(server) > 1]:
            raise UsageError(f"two bootstrap kubeconfigs name {twice[0]}; give one for each hub")

    async def follow(self) -> None:
        await race(*(each.follow() for each in self._files))

    def issuer_of(self, identity: Identity) -> BootstrapFile | None:
        """The hub that the credential is good for. It is not asked, and its token may long have expired."""
        return next((each for each in self._files if identity.is_valid_for(each.connection)), None)

    async def join(
        self, store: IdentityStore, old: Identity, waiting: Callable[[str], None], refused: Identity | None
    ) -> None:
        """For an agent without a usable credential. Returns when it is worth looking at the stored one again."""
        if len(self._files) == 1:
            await enrol(self._files[0], store, self._settings, waiting, refused)
            return
        last = ""
        with suppress(MusterError):
            last = old.connection().server
        # An expired certificate is no reason to go back to an earlier hub.
        order = sorted(self._files, key=lambda each: each.connection.server != last)
        await race(
            self._join_one_of(order, store, waiting, refused),
            store.comes_to_hold(lambda new: new != refused and self.issuer_of(new) is not None),
        )

    async def fail_over(self, current: BootstrapFile, link: Link, store: IdentityStore) -> None:
        """Ends when a credential for another hub is stored."""
        others = [each for each in self._files if each is not current]
        if not others:
            await asyncio.Future()
        while True:
            await self._lasting(lambda: not link.sound, lambda: link.denied)
            server = current.connection.server
            cause = "it has denied this cluster" if link.denied else "it has failed for too long"
            logs.warning("looking for another hub", hub=server, cause=cause)
            await race(self._leave(current, others, store), _until(lambda: link.sound))
            if self.issuer_of(await retry_until_ready(store.load)) is not current:
                return
            if link.sound:
                logs.info("the hub is back; staying with it", hub=server)

    async def _leave(self, current: BootstrapFile, others: list[BootstrapFile], store: IdentityStore) -> None:
        if (identity := await retry_until_ready(store.load)).is_valid_for(current.connection):
            await retry_until_ready(lambda: store.set_aside(identity))
            await self._join_one_of(others, store, lambda _: None, None)

    async def _join_one_of(
        self,
        hubs: list[BootstrapFile],
        store: IdentityStore,
        waiting: Callable[[str], None],
        refused: Identity | None,
    ) -> None:
        said = ""
        while not (offer := best(offers := await gather_all(*(self._ask(each, store) for each in hubs)))):
            problems = "; ".join(each.problem for each in offers)
            waiting(f"no hub can be used: {problems}")
            if problems != said:
                logs.warning("no hub can be used; retrying", causes=(said := problems))
            await clock.sleep(RETRY_SECONDS)
        logs.info("joining a hub", hub=offer.hub.connection.server)
        if spare := offer.spare:
            await retry_until_ready(lambda: store.save(spare))
        else:
            await race(
                enrol(offer.hub, store, self._settings, waiting, refused), self._fails(offer.hub, store)
            )

    async def _fails(self, hub: BootstrapFile, store: IdentityStore) -> None:
        """Ends when a hub that we are waiting for is no longer worth the wait."""
        latest = Offer(hub)

        async def keep_asking() -> None:
            nonlocal latest
            while True:
                await clock.sleep(RETRY_SECONDS)
                latest = await self._ask(hub, store)

        await race(keep_asking(), self._lasting(lambda: bool(latest.problem), lambda: latest.denied))

    async def _lasting(self, failing: Callable[[], bool], final: Callable[[], bool]) -> None:
        """Counts checks, not time: a process that was paused has not seen the hub fail meanwhile."""
        checks = 0
        while checks * CHECK_SECONDS < self._settings.hub_timeout_seconds and not final():
            await clock.sleep(CHECK_SECONDS)
            checks = checks + 1 if failing() else 0

    async def _ask(self, hub: BootstrapFile, store: IdentityStore) -> Offer:
        server = hub.connection.server
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._ask_as_member(hub, store) or await self._ask_as_newcomer(hub, store)
        except TimeoutError:
            return Offer(hub, f"{server} does not answer in time")
        except MusterError as error:
            return Offer(hub, str(error) if server in str(error) else f"{server}: {error}")

    async def _ask_as_member(self, hub: BootstrapFile, store: IdentityStore) -> Offer | None:
        with suppress(MusterError):
            if spare := await store.spare_for(hub.connection):
                async with Client(spare.connection()) as client:
                    cluster = await client.get(CLUSTERS, spare.cluster_name)
                return Offer(hub, spare=spare) if cluster.spec.hub_accepts_client else _denial(hub)
        return None

    async def _ask_as_newcomer(self, hub: BootstrapFile, store: IdentityStore) -> Offer:
        identity = await store.load()
        async with Client(hub.connection) as client:
            with explained(client):
                await require_cluster_api(client)
                for resource, verbs in _NEEDED:
                    for verb in verbs.split():
                        if not await permitted(client, verb, resource):
                            return Offer(
                                hub, f"{client.server} does not let the token {verb} {resource.plural}"
                            )
                cluster = await client.find(CLUSTERS, identity.cluster_name)
                if cluster is None or cluster.spec.hub_accepts_client:
                    return Offer(hub)
                if find(cluster.status.conditions, ACCEPTED):
                    return _denial(hub)
                return Offer(hub, held_back=not await _has_asked(client, identity))


def _denial(hub: BootstrapFile) -> Offer:
    return Offer(hub, f"{hub.connection.server} has denied this cluster", denied=True)


async def _has_asked(hub: Client, identity: Identity) -> bool:
    """An unaccepted cluster that this very agent created is only waiting for an administrator."""
    for request in await hub.list(SIGNING_REQUESTS, labels=f"{CLUSTER_LABEL}={identity.cluster_name}"):
        with suppress(Ineligible):
            if requested_user(request) == agent_user(identity.cluster_name, identity.agent_name):
                return True
    return False


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():
        await clock.sleep(CHECK_SECONDS)
