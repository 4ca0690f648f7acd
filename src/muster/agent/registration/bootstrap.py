"""The first contact with a hub, made with the bootstrap kubeconfig."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.agent.registration.certificates import RequestRefused, obtain
from muster.agent.registration.identity import IdentityStore, same_hub
from muster.agent.settings import AgentSettings
from muster.api.cluster import CLUSTERS, ClientConfig
from muster.api.meta import Document
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import first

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
            await asyncio.sleep(CHECK_SECONDS)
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
    bootstrap: BootstrapFile, store: IdentityStore, settings: AgentSettings, waiting: Callable[[str], None]
) -> None:
    """Returns when a new credential is stored, or the bootstrap kubeconfig has changed."""
    connection = bootstrap.connection

    def requested(name: str) -> None:
        waiting(f"waiting for `muster accept {settings.cluster_name}` on the hub")
        logs.info("waiting for the hub to accept this cluster", cluster=settings.cluster_name, request=name)

    async def ask_until_issued() -> None:
        failures = refusals = 0
        async with Client(connection) as hub:
            while True:
                try:
                    await ask_to_join(hub, store.client, settings)
                    await obtain(hub, store, await store.load(), requested)
                    return
                except MusterError as error:
                    waiting(str(error))
                    logs.failure("cannot join the hub; retrying", error)
                    refused = isinstance(error, RequestRefused)
                    failures, refusals = failures + 1, refusals + refused
                    await asyncio.sleep(backoff(refusals, 5, 3600) if refused else backoff(failures, 0.2, 10))

    await first(ask_until_issued(), bootstrap.differs_from(connection))


async def ask_to_join(hub: Client, cluster: Client, settings: AgentSettings) -> None:
    """Creates the ManagedCluster, unaccepted, or adds the addresses that it lacks."""
    authority = kubeconfig.encode(cluster.transport.connection.ca)
    configs = [ClientConfig(url, authority) for url in settings.external_urls]
    whole = CLUSTERS.seen_as(Document)
    try:
        existing = await hub.find(whole, settings.cluster_name)
    except Forbidden:
        return  # Some hubs create the object themselves, and let a joining cluster ask only for its certificate.
    if existing is None:
        spec = {"hubAcceptsClient": False, "managedClusterClientConfigs": configs}
        with suppress(Conflict):
            await hub.create(
                whole, whole.body(settings.cluster_name, "", {"annotations": settings.annotations}, spec=spec)
            )
        return
    body = existing.json()
    listed = body.setdefault("spec", {}).setdefault("managedClusterClientConfigs", [])
    if missing := [each for each in configs if all(each.url != other["url"] for other in listed)]:
        listed += missing
        with suppress(Forbidden):  # The stock bootstrap role may create a cluster but not change one.
            await hub.replace(whole, body)
