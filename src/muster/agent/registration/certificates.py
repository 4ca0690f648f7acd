"""Asks the hub for a certificate and waits for it, both at first and for each renewal."""

import asyncio
from collections.abc import Callable

from muster import clock
from muster.agent.registration.identity import Identity, IdentityStore
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTER_LABEL
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Unauthorized
from muster.pki import keys
from muster.pki.requests import is_for_cluster, new_request
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

MAX_OPEN_REQUESTS = 10


class RequestRefused(MusterError):
    pass


async def obtain(
    hub: Client, store: IdentityStore, identity: Identity, waiting: Callable[[str], None]
) -> Identity:
    """Stores and returns the new credential. After a refusal, the next call asks with a new key."""
    key = await store.pending_key(identity)
    body = new_request(identity.cluster_name, identity.agent_name, key, store.settings.certificate_seconds)
    name = body["metadata"]["name"]
    if await hub.find(SIGNING_REQUESTS, name) is None:
        await _check_room(hub, identity.cluster_name)
        await hub.create(SIGNING_REQUESTS, body)
    waiting(name)
    requests = Informer(hub, SIGNING_REQUESTS, name=name)
    try:
        certificate = await race(_answer(requests, name, key), requests.run())
    except RequestRefused:
        await store.discard_pending_key()
        raise
    assert certificate, "an informer runs until it is cancelled"
    issued = identity.issued(certificate, key, hub.transport.connection)
    await store.save(issued)
    return issued


async def _check_room(hub: Client, cluster: str) -> None:
    listed = await hub.list(SIGNING_REQUESTS, labels=f"{CLUSTER_LABEL}={cluster}")
    if sum(is_for_cluster(each) and not each.approved for each in listed) >= MAX_OPEN_REQUESTS:
        raise MusterError(
            f"the hub has {MAX_OPEN_REQUESTS} unapproved certificate requests for {cluster}; delete them"
        )


async def _answer(requests: Informer[SigningRequest], name: str, key: bytes) -> bytes:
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
            if not keys.is_pair(certificate, key) or keys.lifetime(certificate)[1] <= clock.now():
                raise RequestRefused(f"the certificate in {name} has expired, or is for another key")
            return certificate
