"""Registers a machine as a FleetNode for the holder of a token. Repeating it with the same key is harmless."""

import asyncio

from muster import clock
from muster.api.builtin import SECRETS
from muster.api.node import FLEET_NODES, NAMESPACE, NODE_FINALIZER, name_problem
from muster.api.reasons import node as reasons
from muster.bus import tokens
from muster.bus.keys import is_valid_signature
from muster.bus.messages import CredentialGrant, EnrolmentRequest, RequestRejected, enrolment_text
from muster.hub.nodes.bus import NodeBus
from muster.hub.nodes.lifecycle import NodeLifecycleController
from muster.kube.client import Client
from muster.runtime import logs


class EnrolmentHandler:
    def __init__(self, client: Client, bus: NodeBus, lifecycle: NodeLifecycleController) -> None:
        self._client, self._bus, self._lifecycle = client, bus, lifecycle
        self._lock = asyncio.Lock()  # Otherwise two tokens could register one key under two names.

    async def enrol(self, token_key: str, request: EnrolmentRequest) -> CredentialGrant:
        name, key = request.name, request.public_key
        if problem := name_problem(name):
            raise RequestRejected(problem)
        await self._check_token(token_key, name)
        if not is_valid_signature(key, enrolment_text(token_key, name), request.proof):
            raise RequestRejected("the request is not signed with the key that it names")
        async with self._lock:
            await self._register(request)
        if self._bus.authority is None:
            raise RequestRejected("the hub's keys are changing", reason=reasons.TRY_AGAIN)
        logs.info("node enrolled", node=name, token=tokens.token_id(token_key))
        return CredentialGrant(self._bus.authority.node_jwt(key, name))

    async def _check_token(self, key: str, name: str) -> None:
        secret = await self._client.find(SECRETS, tokens.secret_name(tokens.token_id(key)), NAMESPACE)
        record = secret and tokens.read_token_record(secret)
        if secret and not record:
            raise RequestRejected(
                "the token's record on the hub is damaged, or from a newer Muster; get a new one"
            )
        if not record or record.key != key or record.expires < clock.now():
            raise RequestRejected(
                "the token has expired or been revoked; get a new one from `muster node token`"
            )
        if record.node not in ("", name):
            raise RequestRejected(f"this token is only for the node {record.node}")

    async def _register(self, request: EnrolmentRequest) -> None:
        name, key, nodes = request.name, request.public_key, self._lifecycle.nodes
        holder = self._lifecycle.with_key(key)
        if self._bus.is_revoked(key) or (holder and holder.deleting):
            raise RequestRejected("this machine's key has been revoked", reason=reasons.REVOKED)
        if holder and holder.name != name:
            raise RequestRejected(
                f"this machine is already the node {holder.name}; `muster node remove` that first"
            )
        node, spec = await self._client.find(FLEET_NODES, name), {"publicKey": key}
        if node is None and not request.register:
            raise RequestRejected(f"registerNode is false, and there is no FleetNode {name}; create it first")
        if node is None:
            await nodes.create(FLEET_NODES.body(name, metadata={"finalizers": [NODE_FINALIZER]}, spec=spec))
        elif node.deleting:
            raise RequestRejected(f"an earlier node {name} is still being removed", reason=reasons.TRY_AGAIN)
        elif not node.spec.public_key:
            finalizers = list(dict.fromkeys([*node.metadata.finalizers, NODE_FINALIZER]))
            await nodes.update(node, {"metadata": {"finalizers": finalizers}, "spec": spec})
        elif node.spec.public_key != key:
            raise RequestRejected(
                f"another machine is the node {name}; choose another name, or `muster node remove` it"
            )
