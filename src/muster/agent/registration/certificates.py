"""Requests a certificate from the hub and waits for it, both when joining and for each renewal."""

import asyncio
import math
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
from muster.pki.requests import NEVER_SIGNS, SIGNING_SECONDS, asks_for, is_for_cluster, new_request
from muster.pki.users import agent_user, for_joining
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

MAX_OPEN_REQUESTS = 10


class RequestRefused(MusterError):
    """The request was denied, failed, or yielded an unusable credential."""


async def request_certificate(
    hub: Client,
    store: IdentityStore,
    identity: Identity,
    *,
    renewal: bool = False,
    on_requested: Callable[[str], None] = lambda _: None,
    on_unsigned: Callable[[str], None] = lambda _: None,
) -> Identity:
    """Stores and returns the new credential. After a refusal, the next call uses a new key."""
    key, user = await store.pending_key(identity), agent_user(identity.cluster_name, identity.agent_name)
    if renewal:
        user = identity.user()
    elif store.is_id_used:
        user = for_joining(user, keys.load_key(key).public_key())
    body = new_request(
        identity.cluster_name, user.rpartition(":")[2], key, store.settings.certificate_seconds
    )
    name = body["metadata"]["name"]
    if (existing := await hub.find(SIGNING_REQUESTS, name)) is None:
        await _check_open_request_limit(hub, identity.cluster_name)
        await hub.create(SIGNING_REQUESTS, body)
    elif renewal and existing.pending and not asks_for(existing, user):
        await (
            store.discard_pending_key()
        )  # It is that of a request to join, which would wait for an administrator.
        return await request_certificate(hub, store, identity, renewal=True, on_unsigned=on_unsigned)
    on_requested(name)
    requests = Informer(hub, SIGNING_REQUESTS, name=name)
    try:
        certificate = await race(_wait_for_certificate(requests, name, key, on_unsigned), requests.run())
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


async def _wait_for_certificate(
    requests: Informer[SigningRequest], name: str, key: bytes, on_unsigned: Callable[[str], None]
) -> bytes:
    changed, overdue_at = asyncio.Event(), 0.0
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
        elif request.approved:
            overdue_at = overdue_at or clock.monotonic() + SIGNING_SECONDS
            if clock.monotonic() >= overdue_at:
                overdue_at = math.inf
                on_unsigned(f"the hub has approved the request {name}, and has not signed it. {NEVER_SIGNS}")
