"""Serves `muster node shell`: admits the user, records the session, and relays it to the node over NATS."""

import asyncio
import secrets
from contextlib import suppress

import msgspec
from aiohttp import WSMsgType, web

from muster.api import gateway
from muster.api.builtin import SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.gateway import ShellEnd
from muster.api.node import FLEET_NODES
from muster.bus import shell_access, subjects
from muster.bus.keys import Key
from muster.bus.link import Login, NatsLink, NoReply, Route
from muster.bus.messages import ShellOutput, ShellRequest, Terminal
from muster.errors import MusterError
from muster.gateway.access import Access, keep_confirming
from muster.gateway.audit import AuditLog, Entry
from muster.gateway.limits import Limits
from muster.gateway.reviews import Caller, Refusal
from muster.kube.client import Client
from muster.runtime.tasks import race

MAX_FRAME_BYTES = 128 << 10
OUTAGE_SECONDS = 45  # How long an open shell waits for its node, which gives it up after a minute.
_HELLO_SECONDS = 10


class NodeShells:
    def __init__(self, hub: Client, access: Access, limits: Limits, audit: AuditLog) -> None:
        self._hub, self._access, self._limits, self._audit = hub, access, limits, audit

    async def serve(self, request: web.BaseRequest, node: str) -> web.StreamResponse:
        """A refusal is sent on the socket too, since a client cannot read the body of a failed handshake."""
        socket = web.WebSocketResponse(heartbeat=20, max_msg_size=MAX_FRAME_BYTES, compress=False)
        await socket.prepare(request)
        entry = Entry(self._audit.new_id(), "", "SHELL", request.path, request.remote or "", node=node)
        try:
            entry.exit_status = await self._admit_and_relay(request, socket, entry)
        except MusterError as error:
            entry.status = entry.status or (error.status if isinstance(error, Refusal) else 503)
            entry.error = f"{node} does not answer: {error}" if isinstance(error, NoReply) else str(error)
        finally:
            self._audit.write(entry, "ended")
        with suppress(ConnectionError):
            await socket.send_str(msgspec.json.encode(ShellEnd(entry.exit_status, entry.error)).decode())
        await socket.close()
        return socket

    async def _admit_and_relay(
        self, request: web.BaseRequest, socket: web.WebSocketResponse, entry: Entry
    ) -> int | None:
        if "Origin" in request.headers:  # A browser would send the user's certificate for any page.
            raise Refusal(403, "a web page may not open a shell")
        caller = Caller.of(request)
        key = await self._admit(caller, entry)

        async def confirm() -> None:
            if await self._admit(caller, entry) != key:
                raise Refusal(404, f"the node {entry.node} has been removed")

        with self._limits.stream(entry.user, f"node/{entry.node}"):
            async with (await self._link()).running() as link:
                self._audit.write(entry, "began")
                return await race(_Relay(socket, link, key, entry).run(), keep_confirming(confirm))

    async def _admit(self, caller: Caller, entry: Entry) -> str:
        """Returns the node's key."""
        user, entry.impersonator = await self._access.identify(caller)
        entry.user, entry.groups = user.name, user.groups
        if not await self._access.reviews.may_connect(user, entry.node, "", gateway.SHELL_RESOURCE):
            needed = f"{gateway.ACCESS_VERB} on {gateway.SHELL_RESOURCE}.{gateway.ACCESS_GROUP}"
            raise Refusal(
                403,
                f"{user.name} may not open a shell on {entry.node}; that needs the permission {needed} on the hub",
            )
        node = await self._hub.find(FLEET_NODES, entry.node)
        if node is None or node.deleting or not node.spec.public_key:
            raise Refusal(404, f"there is no node {entry.node}; see `muster node list`")
        return node.spec.public_key

    async def _link(self) -> NatsLink:
        secret = await self._hub.find(SECRETS, shell_access.SECRET, HUB_NAMESPACE)
        try:
            access = msgspec.json.decode(
                secret.data.get(shell_access.KEY, b"") if secret else b"", type=shell_access.ShellAccess
            )
        except msgspec.DecodeError:
            raise MusterError(
                "the hub has given the gateway no access to NATS; is `muster hub` running?"
            ) from None
        return NatsLink(Route(access.servers, access.ca), Login(Key(access.seed), access.jwt))


class _Relay:
    def __init__(self, socket: web.WebSocketResponse, link: NatsLink, key: str, entry: Entry) -> None:
        self._socket, self._link, self._entry = socket, link, entry
        self._subject, self._session = subjects.to_node(key, subjects.SHELL), secrets.token_hex(16)

    async def run(self) -> int | None:
        """The shell's exit status, or None if the user hung up."""
        try:
            terminal = _terminal(await self._socket.receive_str(timeout=_HELLO_SECONDS))
        except (TimeoutError, TypeError):
            raise Refusal(400, "the client has not described its terminal") from None
        try:
            opening = ShellRequest(self._session, "open", terminal=terminal, user=self._entry.user)
            await self._link.ask(self._subject, opening, ShellOutput)
            self._entry.status = 101
            return await race(self._send_input(), self._send_output())
        finally:
            with suppress(MusterError):
                await asyncio.shield(
                    self._link.ask(self._subject, ShellRequest(self._session, "close"), ShellOutput, 2)
                )

    async def _send_input(self) -> None:
        offset = 0
        async for frame in self._socket:
            request = ShellRequest(self._session, "write", offset)
            if frame.type == WSMsgType.BINARY:
                request.data = frame.data
            elif frame.type == WSMsgType.TEXT:
                request.terminal = _terminal(frame.data)
            await self._link.insist(self._subject, request, ShellOutput, OUTAGE_SECONDS)
            offset += len(request.data)

    async def _send_output(self) -> int | None:
        with suppress(ConnectionError):
            while True:
                request = ShellRequest(self._session, "read", self._entry.bytes)
                output = await self._link.insist(self._subject, request, ShellOutput, OUTAGE_SECONDS)
                if output.status is not None:
                    return output.status
                if output.data:
                    await self._socket.send_bytes(output.data)
                    self._entry.bytes += len(output.data)
        return None


def _terminal(text: str) -> Terminal:
    try:
        return msgspec.json.decode(text, type=Terminal)
    except msgspec.DecodeError as error:
        raise Refusal(400, f"the terminal's description is wrong: {error}") from None
