"""Requests a certificate from the hub and waits for it, both when joining and for each renewal."""

import asyncio
from collections.abc import Callable

from muster import clock
from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTER_LABEL
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Unauthorized
from muster.pki import keys
from muster.pki.identity import Identity
from muster.pki.requests import is_for_cluster, new_request
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

MAX_OPEN_REQUESTS = 10


class RequestRefused(MusterError):
    """The request was denied, failed, or yielded an unusable certificate."""


async def request_certificate(
    hub: Client, store: IdentityStore, identity: Identity, on_requested: Callable[[str], None]
) -> Identity:
    """Stores and returns the new credential. After a refusal, the next call uses a new key."""
    key = await store.pending_key(identity)
    body = new_request(identity.cluster_name, identity.agent_name, key, store.settings.certificate_seconds)
    name = body["metadata"]["name"]
    if await hub.find(SIGNING_REQUESTS, name) is None:
        await _check_open_request_limit(hub, identity.cluster_name)
        await hub.create(SIGNING_REQUESTS, body)
    on_requested(name)
    requests = Informer(hub, SIGNING_REQUESTS, name=name)
    try:
        certificate = await race(_wait_for_certificate(requests, name, key), requests.run())
    except RequestRefused:
        await store.discard_pending_key()
        raise
    assert certificate, "an informer runs until it is cancelled"
    issued = identity.with_certificate(certificate, key, hub.transport.connection)
    await store.save(issued)
    return issued


async def _check_open_request_limit(hub: Client, cluster: str) -> None:
    requests = await hub.list(SIGNING_REQUESTS, labels=f"{CLUSTER_LABEL}={cluster}")
    if sum(is_for_cluster(request) and not request.approved for request in requests) >= MAX_OPEN_REQUESTS:
        raise MusterError(
            f"the hub has {MAX_OPEN_REQUESTS} unapproved certificate requests for {cluster}; delete them"
        )


async def _wait_for_certificate(requests: Informer[SigningRequest], name: str, key: bytes) -> bytes:
    changed = asyncio.Event()
    requests.listen(lambda _old, _new: changed.set())
    while True:
        await pause(changed, 5)
        if isinstance(requests.error, Unauthorized):
            raise requests.error
        request = requests.get(name)
        if request is None:
            if requests.synced.is_set():
                raise MusterError(f"the certificate request {name} was deleted")
        elif refusal := request.refusal:
            raise RequestRefused(f"the certificate request {name} is {refusal.type}: {refusal.message}")
        elif request.approved and (certificate := request.status.certificate):
            if not keys.is_pair(certificate, key) or keys.validity_period(certificate)[1] <= clock.now():
                raise RequestRefused(f"the certificate in {name} has expired, or is for another key")
            return certificate
