"""Gets a token from the hub: by a JoinRequest when the agent has none that works, and otherwise with the last one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SELF_SUBJECT_REVIEWS
from muster.api.cluster import ACCOUNTS_NAMESPACE, CLUSTERS, MAX_TOKEN_SECONDS
from muster.api.join_request import JOIN_REQUESTS, JoinRequest
from muster.errors import MusterError
from muster.install.accounts import request_token
from muster.install.process_rbac import Account
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound, Unauthorized
from muster.pki.identity import Identity
from muster.pki.keys import load_key
from muster.pki.requests import asks_for, new_join_request
from muster.pki.tokens import unseal
from muster.pki.users import account_of, token_user
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race


async def request_first_token(
    hub: Client, store: IdentityStore, identity: Identity, on_requested: Callable[[str], None]
) -> Identity:
    """Stores and returns the new credential. `hub` has the bootstrap credential."""
    cluster = await hub.find(CLUSTERS, identity.cluster_name)
    # The hub answers for the key that it knows without another approval. Any other joining gets a new key.
    is_known = identity.driver == "token" and cluster is not None and cluster.agent_user == identity.user()
    key = identity.key if is_known else await store.pending_key(identity)
    username = (await hub.create(SELF_SUBJECT_REVIEWS, {})).json()["status"]["userInfo"]["username"]
    body = new_join_request(identity.cluster_name, identity.agent_name, key, username)
    name = body["metadata"]["name"]
    try:
        with suppress(Conflict):
            await hub.create(JOIN_REQUESTS, body)
    except (Forbidden, NotFound) as error:
        raise MusterError(
            f"{hub.server} takes no request for a token: {error}. The token driver needs `muster init` on the hub"
        ) from None
    on_requested(name)
    requests = Informer(hub, JOIN_REQUESTS, name=name)

    async def until_answered() -> Identity:
        changed = asyncio.Event()
        requests.listen(lambda _old, _new: changed.set())
        while True:
            await pause(changed, 5)
            if isinstance(requests.error, Unauthorized):
                raise requests.error
            if request := requests.get(name):
                if issued := await _read_answer(request, hub, store, identity, key):
                    return issued
            elif requests.synced.is_set():
                raise MusterError(f"the JoinRequest {name} was deleted")

    issued = await race(until_answered(), requests.run())
    assert issued, "an informer runs until it is cancelled"
    await store.save(issued)
    return issued


async def _read_answer(
    request: JoinRequest, hub: Client, store: IdentityStore, identity: Identity, key: bytes
) -> Identity | None:
    """None without an answer that works. The hub deletes an outdated one, and then the agent asks again."""
    if not asks_for(
        request, token_user(identity.cluster_name, identity.agent_name, load_key(key).public_key())
    ):
        await store.discard_pending_key()
        raise MusterError(f"the JoinRequest {request.name} is not this agent's")
    if request.pending:
        return None
    try:
        issued = identity.with_token(unseal(request.status.sealed_token, key), key, hub.transport.connection)
        async with Client(issued.connection()) as client:
            return await _next_token(
                client, store, issued
            )  # Proves the token, and gets the configured lifetime.
    except (ValueError, Unauthorized):
        return None


async def renew_token(hub: Client, store: IdentityStore, identity: Identity) -> Identity:
    """Stores and returns the new credential. `hub` has the current one."""
    renewed = await _next_token(hub, store, identity)
    # Another joining, such as a change of driver, may have been stored meanwhile.
    if (stored := await store.load()) != identity:
        return stored
    await store.save_keeping_pending_key(renewed)
    return renewed


async def _next_token(hub: Client, store: IdentityStore, identity: Identity) -> Identity:
    seconds = min(store.settings.certificate_seconds or MAX_TOKEN_SECONDS, MAX_TOKEN_SECONDS)
    token, _ = await request_token(hub, Account(account_of(identity.user()), ACCOUNTS_NAMESPACE), seconds)
    return identity.with_token(token.encode(), identity.key, hub.transport.connection)
