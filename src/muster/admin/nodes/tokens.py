"""Creates, lists and revokes the tokens with which machines enrol."""

from collections.abc import Sequence

import msgspec

from muster import clock
from muster.admin.nodes.nats import require_authority
from muster.api.builtin import SECRETS, Secret
from muster.api.node import NAMESPACE, name_problem
from muster.bus.keys import expiry_of
from muster.bus.tokens import TOKEN_LABEL, NodeToken, TokenRecord, read_token_record, secret_name, token_id
from muster.errors import MusterError, UsageError
from muster.kube.client import Client

MAX_TOKEN_SECONDS = 365 * 86400


async def new_token(
    hub: Client, seconds: float, node: str = "", servers: Sequence[str] = ()
) -> tuple[NodeToken, TokenRecord]:
    """Creates a token. `servers` are NATS' addresses as the machine sees them, if not the usual ones."""
    if not 1 <= seconds <= MAX_TOKEN_SECONDS:
        raise UsageError("a token must last between 1s and 365d")
    if node and (problem := name_problem(node)):
        raise UsageError(problem)
    authority = await require_authority(hub)
    login = authority.token_login(seconds)
    record = TokenRecord(login.key.public, expiry_of(login.jwt), node)
    name, data = secret_name(token_id(record.key)), {"terms.json": msgspec.json.encode(record)}
    await hub.create(SECRETS, SECRETS.body(name, NAMESPACE, {"labels": {TOKEN_LABEL: ""}}, data=data))
    for secret, old_record in await _records(hub):
        if old_record.expires < clock.now() - 86400:  # A day's margin, in case this machine's clock is wrong.
            await hub.delete(SECRETS, secret)
    return NodeToken(
        list(servers) or authority.servers, authority.trusted_ca, login.key.seed, login.jwt
    ), record


async def valid_tokens(hub: Client) -> list[TokenRecord]:
    valid = [record for _, record in await _records(hub) if record.expires >= clock.now()]
    return sorted(valid, key=lambda record: record.expires)


async def revoke_token(hub: Client, id: str) -> None:
    for secret, record in await _records(hub):
        if token_id(record.key) == id:
            await hub.delete(SECRETS, secret)
            return
    raise MusterError(f"there is no token with the ID {id[:20]!r}; see `muster node token --list`")


async def _records(hub: Client) -> list[tuple[Secret, TokenRecord]]:
    secrets = await hub.list(SECRETS, NAMESPACE, labels=TOKEN_LABEL)
    return [(secret, record) for secret in secrets if (record := read_token_record(secret))]
