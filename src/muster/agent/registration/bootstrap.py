"""Joins a hub with the bootstrap kubeconfig: creates the ManagedCluster and requests the first credential."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from muster import clock
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.certificates import RequestRefused, request_certificate
from muster.agent.registration.identity_store import IdentityStore
from muster.agent.settings import AgentSettings
from muster.api.cluster import CLUSTERS, ClientConfig
from muster.api.meta import Document, api_root
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound, Unauthorized
from muster.pki.identity import Identity
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import race


class BootstrapError(MusterError):
    """The bootstrap kubeconfig has a wrong token or server. The message names the server."""


async def join_hub(
    bootstrap: BootstrapKubeconfig,
    store: IdentityStore,
    settings: AgentSettings,
    on_waiting: Callable[[str], None],
    rejected: Identity | None = None,
) -> None:
    """Returns when any replica has stored a credential for that hub, or the bootstrap kubeconfig has changed.

    `rejected` is a credential that looks valid, but that the hub does not accept.
    """
    connection = bootstrap.connection

    def on_unsigned(cause: str) -> None:
        on_waiting(cause)
        logs.warning("cannot join the hub", cause=cause)

    async def request(hub: Client, identity: Identity) -> Identity:
        if (connection.driver or identity.driver) == "csr":
            return await request_certificate(
                hub, store, identity, on_requested=on_requested, on_unsigned=on_unsigned
            )
        from muster.agent.registration.tokens import request_first_token

        return await request_first_token(hub, store, identity, on_requested)

    def on_requested(name: str) -> None:
        on_waiting(f"waiting for `muster accept {settings.cluster_name}` on the hub {connection.server}")
        logs.info("waiting for the hub to accept this cluster", cluster=settings.cluster_name, request=name)

    async def retry_creating_cluster(hub: Client, created: bool) -> Identity:
        """Never returns. A 403 may only mean that the hub's RBAC is new, or that its API server is starting."""
        attempts = 0
        while not created:
            await clock.sleep(backoff(attempts := attempts + 1, 1, 300))
            created = await ensure_managed_cluster(hub, store.cluster, settings)
        return await asyncio.Future[Identity]()

    async def request_until_issued() -> None:
        failures = refusals = 0
        async with Client(connection) as hub:
            while True:
                try:
                    identity = await store.load()
                    with explain_rejected_token(hub):
                        created = await ensure_managed_cluster(hub, store.cluster, settings)
                        await race(
                            request(hub, identity),
                            retry_creating_cluster(hub, created),
                        )
                    return
                except MusterError as error:
                    on_waiting(str(error))
                    logs.failure("cannot join the hub; retrying", error)
                    refused = isinstance(error, RequestRefused)
                    failures, refusals = failures + 1, refusals + refused
                    await clock.sleep(backoff(refusals, 5, 3600) if refused else backoff(failures, 0.2, 10))

    def is_usable(identity: Identity) -> bool:
        return identity != rejected and identity.satisfies(connection)

    await race(request_until_issued(), store.wait_for(is_usable), bootstrap.wait_until_changed(connection))
    # Storing the credential ends the race, which can cancel `save` before it has discarded the pending key.
    with suppress(MusterError):
        if is_usable(await store.load()):
            await store.discard_pending_key()


@contextmanager
def explain_rejected_token(hub: Client) -> Iterator[None]:
    """Turns a 401 into an error that says how to get a new bootstrap token."""
    try:
        yield
    except Unauthorized:
        raise BootstrapError(
            f"{hub.server} does not accept the bootstrap token: it has expired, or is for another hub. "
            "Get a new one with `muster token`"
        ) from None


async def require_cluster_api(hub: Client) -> None:
    try:
        with suppress(Forbidden):
            await hub.request("GET", api_root(CLUSTERS.api_version))
    except NotFound:
        raise BootstrapError(
            f"{hub.server} is not a hub: it serves no ManagedClusters. Check the server in the bootstrap "
            "kubeconfig, or make it one with `muster init`"
        ) from None


async def ensure_managed_cluster(hub: Client, cluster: Client, settings: AgentSettings) -> bool:
    """Creates the ManagedCluster, unaccepted, or adds the URLs that it lacks. False if reading it is forbidden."""
    ca_bundle = kubeconfig.encode(cluster.transport.connection.ca)
    configs = [ClientConfig(url, ca_bundle) for url in settings.external_urls]
    documents = CLUSTERS.seen_as(Document)
    try:
        existing = await hub.find(documents, settings.cluster_name)
    except Forbidden:
        await require_cluster_api(hub)
        # Some hubs create the object themselves, and let a joining cluster request only its certificate.
        return False
    if existing is None:
        await require_cluster_api(hub)
        spec = {"hubAcceptsClient": False, "managedClusterClientConfigs": configs}
        metadata = {"annotations": settings.annotations, "labels": settings.labels}
        with suppress(Conflict):
            await hub.create(documents, documents.body(settings.cluster_name, "", metadata, spec=spec))
        return True
    body = existing.json()
    present = body.setdefault("spec", {}).setdefault("managedClusterClientConfigs", [])
    if missing := [config for config in configs if all(config.url != other["url"] for other in present)]:
        present += missing
        with suppress(Forbidden):  # The default bootstrap role may create a cluster but not update one.
            await hub.replace(documents, body)
    return True
