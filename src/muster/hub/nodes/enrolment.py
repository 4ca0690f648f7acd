"""Lets the holder of a token make a machine a node. Asking again with the same key changes nothing."""

import asyncio

from muster import clock
from muster.api.builtin import SECRETS
from muster.api.node import FLEET_NODES, NAMESPACE, NODE_FINALIZER, name_problem
from muster.bus import tokens
from muster.bus.keys import verifies
from muster.bus.messages import REVOKED, TRY_AGAIN, Enrolment, Grant, Refusal, enrolment_text
from muster.hub.nodes.bus import Bus
from muster.hub.nodes.members import Members
from muster.kube.client import Client
from muster.runtime import logs


class Enrolments:
    def __init__(self, client: Client, bus: Bus, members: Members) -> None:
        self._client, self._bus, self._members = client, bus, members
        self._turn = asyncio.Lock()  # Else two tokens could give one key two names.

    async def enrol(self, token_key: str, request: Enrolment) -> Grant:
        name, key = request.name, request.public_key
        if problem := name_problem(name):
            raise Refusal(problem)
        await self._check_token(token_key, name)
        if not verifies(key, enrolment_text(token_key, name), request.proof):
            raise Refusal("the request is not signed with the key that it names")
        async with self._turn:
            await self._register(request)
        if self._bus.authority is None:
            raise Refusal("the hub's keys are changing", TRY_AGAIN)
        logs.info("node enrolled", node=name, token=tokens.token_id(token_key))
        return Grant(self._bus.authority.node_jwt(key, name))

    async def _check_token(self, key: str, name: str) -> None:
        secret = await self._client.find(SECRETS, tokens.secret_name(tokens.token_id(key)), NAMESPACE)
        terms = secret and tokens.terms_in(secret)
        if secret and not terms:
            raise Refusal("the token's record on the hub is damaged, or from a newer Muster; get a new one")
        if not terms or terms.key != key or terms.expires < clock.now():
            raise Refusal("the token has expired or been revoked; get a new one from `muster node token`")
        if terms.node not in ("", name):
            raise Refusal(f"this token is for the node {terms.node} alone")

    async def _register(self, request: Enrolment) -> None:
        name, key, nodes = request.name, request.public_key, self._members.nodes
        holder = self._members.with_key(key)
        if self._bus.is_revoked(key) or (holder and holder.deleting):
            raise Refusal("this machine's key has been revoked", REVOKED)
        if holder and holder.name != name:
            raise Refusal(f"this machine is the node {holder.name} already; `muster node remove` that first")
        node, spec = await self._client.find(FLEET_NODES, name), {"publicKey": key}
        if node is None and not request.register:
            raise Refusal(f"registerNode is false, and there is no FleetNode {name}; create it first")
        if node is None:
            await nodes.create(FLEET_NODES.body(name, metadata={"finalizers": [NODE_FINALIZER]}, spec=spec))
        elif node.deleting:
            raise Refusal(f"an earlier node {name} is still being removed", TRY_AGAIN)
        elif not node.spec.public_key:
            finalizers = list(dict.fromkeys([*node.metadata.finalizers, NODE_FINALIZER]))
            await nodes.update(node, {"metadata": {"finalizers": finalizers}, "spec": spec})
        elif node.spec.public_key != key:
            raise Refusal(
                f"another machine is the node {name}; choose another name, or `muster node remove` it"
            )
