"""What commands do with nodes on a hub: tokens and removal."""

from collections.abc import Sequence

import msgspec

from muster import clock
from muster.admin.nodes.nats import require_authority
from muster.api.builtin import SECRETS, Secret
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, NAMESPACE, FleetNode, name_problem
from muster.api.operation import TASKS
from muster.bus.keys import expiry_of
from muster.bus.tokens import TOKEN_LABEL, Terms, Token, secret_name, terms_in, token_id
from muster.errors import MusterError, UsageError
from muster.kube.client import Client

MAX_TOKEN_SECONDS = 365 * 86400


async def new_token(
    hub: Client, seconds: float, node: str = "", servers: Sequence[str] = ()
) -> tuple[Token, Terms]:
    """`servers` are NATS' addresses as the machine sees them, if those are not the usual ones."""
    if not 1 <= seconds <= MAX_TOKEN_SECONDS:
        raise UsageError("a token must last between 1s and 365d")
    if node and (problem := name_problem(node)):
        raise UsageError(problem)
    authority = await require_authority(hub)
    login = authority.token_login(seconds)
    terms = Terms(login.key.public, expiry_of(login.jwt), node)
    name, data = secret_name(token_id(terms.key)), {"terms.json": msgspec.json.encode(terms)}
    await hub.create(SECRETS, SECRETS.body(name, NAMESPACE, {"labels": {TOKEN_LABEL: ""}}, data=data))
    for secret, old in await _records(hub):
        if old.expires < clock.now() - 86400:  # The day allows for this machine's clock.
            await hub.delete(SECRETS, secret)
    return Token(list(servers) or authority.servers, authority.trusted_ca, login.key.seed, login.jwt), terms


async def valid_tokens(hub: Client) -> list[Terms]:
    valid = [terms for _, terms in await _records(hub) if terms.expires >= clock.now()]
    return sorted(valid, key=lambda terms: terms.expires)


async def revoke_token(hub: Client, id: str) -> None:
    for secret, terms in await _records(hub):
        if token_id(terms.key) == id:
            await hub.delete(SECRETS, secret)
            return
    raise MusterError(f"there is no token with the ID {id[:20]!r}; see `muster node token --list`")


async def _records(hub: Client) -> list[tuple[Secret, Terms]]:
    secrets = await hub.list(SECRETS, NAMESPACE, labels=TOKEN_LABEL)
    return [(secret, terms) for secret in secrets if (terms := terms_in(secret))]


async def get_node(hub: Client, name: str) -> FleetNode:
    node = await hub.find(FLEET_NODES, name)
    if node is None:
        await require_authority(hub)
        raise MusterError(f"there is no node {name}; see `muster node list`")
    return node


async def remove_nodes(hub: Client, names: Sequence[str], *, force: bool, timeout: float) -> None:
    """Every node is checked before any is removed. Returns once their credentials are revoked."""
    nodes = [await get_node(hub, name) for name in names]
    busy = (
        {}
        if force
        else {task.spec.node_uid: task for task in await hub.list(TASKS) if task.phase == "Running"}
    )
    for node in () if force else nodes:
        if cluster := node.metadata.labels.get(CLUSTER_LABEL):
            raise MusterError(
                f"{node.name} is part of the cluster {cluster}; take it out with `muster cluster scale`, "
                "or pass --force if the machine is gone"
            )
        if task := busy.get(node.metadata.uid):
            raise MusterError(
                f"{node.name} is running the operation {task.spec.operation}; wait or cancel that, "
                "or pass --force if the machine is gone"
            )
    for node in nodes:
        await hub.delete(FLEET_NODES, node)
    deadline = clock.monotonic() + timeout
    for node in nodes:
        while (found := await hub.find(FLEET_NODES, node.name)) and found.metadata.uid == node.metadata.uid:
            if clock.monotonic() > deadline:
                raise MusterError(
                    f"{node.name} is marked for removal, which goes on once `muster hub` is running"
                )
            await clock.sleep(0.1)
