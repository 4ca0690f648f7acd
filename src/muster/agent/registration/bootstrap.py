"""The first contact with a hub, made with the bootstrap kubeconfig."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from muster import clock
from muster.agent.registration.certificates import RequestRefused, obtain
from muster.agent.registration.identity import Identity, IdentityStore, same_hub
from muster.agent.settings import AgentSettings
from muster.api.cluster import CLUSTERS, ClientConfig
from muster.api.meta import Document, api_root
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound, Unauthorized
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import race

CHECK_SECONDS = 2


class BootstrapFile:
    """The bootstrap kubeconfig as it is now, so that a correction needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._read_stamp()
        self.connection = kubeconfig.load([path])
        self._changed = asyncio.Condition()

    async def follow(self) -> None:
        while True:
            await clock.sleep(CHECK_SECONDS)
            if (stamp := self._read_stamp()) == self._stamp:
                continue
            self._stamp = stamp
            try:
                self.connection = kubeconfig.load([self._path])
            except MusterError as error:
                logs.failure("the bootstrap kubeconfig is unusable; keeping the last one", error)
            async with self._changed:
                self._changed.notify_all()

    async def differs_from(self, connection: Connection) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.connection != connection)

    async def names_another_hub(self, connection: Connection) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: not same_hub(self.connection, connection))

    def _read_stamp(self) -> object:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


async def enrol(
    bootstrap: BootstrapFile,
    store: IdentityStore,
    settings: AgentSettings,
    waiting: Callable[[str], None],
    refused: Identity | None = None,
) -> None:
    """Returns when any replica has stored a credential for that hub, or the bootstrap kubeconfig has changed.

    `refused` is one that looks valid, but that the hub does not take.
    """
    connection = bootstrap.connection

    def requested(name: str) -> None:
        waiting(f"waiting for `muster accept {settings.cluster_name}` on the hub {connection.server}")
        logs.info("waiting for the hub to accept this cluster", cluster=settings.cluster_name, request=name)

    async def keep_asking(hub: Client, heard: bool) -> Identity:
        """Never ends. A refusal may only mean that the hub's RBAC is new, or its API server starting."""
        refusals = 0
        while not heard:
            await clock.sleep(backoff(refusals := refusals + 1, 1, 300))
            heard = await ask_to_join(hub, store.cluster, settings)
        return await asyncio.Future[Identity]()

    async def ask_until_issued() -> None:
        failures = refusals = 0
        async with Client(connection) as hub:
            while True:
                try:
                    identity = await store.load()
                    with explained(hub):
                        heard = await ask_to_join(hub, store.cluster, settings)
                        await race(obtain(hub, store, identity, requested), keep_asking(hub, heard))
                    return
                except MusterError as error:
                    waiting(str(error))
                    logs.failure("cannot join the hub; retrying", error)
                    denied = isinstance(error, RequestRefused)
                    failures, refusals = failures + 1, refusals + denied
                    await clock.sleep(backoff(refusals, 5, 3600) if denied else backoff(failures, 0.2, 10))

    def serves(identity: Identity) -> bool:
        return identity != refused and identity.is_valid_for(connection)

    await race(ask_until_issued(), store.comes_to_hold(serves), bootstrap.differs_from(connection))
    with suppress(MusterError):  # Storing the credential ends the wait, and with it the rest of `save`.
        if serves(await store.load()):
            await store.discard_pending_key()


@contextmanager
def explained(hub: Client) -> Iterator[None]:
    """Puts a refusal of the bootstrap credential in those terms."""
    try:
        yield
    except Unauthorized:
        raise MusterError(
            f"{hub.server} does not accept the bootstrap token: it has expired, or is for another hub. "
            "Get a new one with `muster token`"
        ) from None


async def require_cluster_api(hub: Client) -> None:
    try:
        with suppress(Forbidden):
            await hub.request("GET", api_root(CLUSTERS.api_version))
    except NotFound:
        raise MusterError(
            f"{hub.server} is not a hub: it serves no ManagedClusters. Check the server in the bootstrap "
            "kubeconfig, or make it one with `muster init`"
        ) from None


async def ask_to_join(hub: Client, cluster: Client, settings: AgentSettings) -> bool:
    """Creates the ManagedCluster, unaccepted, or adds the addresses that it lacks. False if we may not see it."""
    authority = kubeconfig.encode(cluster.transport.connection.ca)
    configs = [ClientConfig(url, authority) for url in settings.external_urls]
    whole = CLUSTERS.seen_as(Document)
    try:
        existing = await hub.find(whole, settings.cluster_name)
    except Forbidden:
        await require_cluster_api(hub)
        # Some hubs create the object themselves, and let a joining cluster ask only for its certificate.
        return False
    if existing is None:
        await require_cluster_api(hub)
        spec = {"hubAcceptsClient": False, "managedClusterClientConfigs": configs}
        metadata = {"annotations": settings.annotations, "labels": settings.labels}
        with suppress(Conflict):
            await hub.create(whole, whole.body(settings.cluster_name, "", metadata, spec=spec))
        return True
    body = existing.json()
    listed = body.setdefault("spec", {}).setdefault("managedClusterClientConfigs", [])
    if missing := [each for each in configs if all(each.url != other["url"] for other in listed)]:
        listed += missing
        with suppress(Forbidden):  # The stock bootstrap role may create a cluster but not change one.
            await hub.replace(whole, body)
    return True
