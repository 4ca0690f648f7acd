"""Serves one user's request for a cluster: admits it, records it, passes it on, and ends it if access is revoked."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import msgspec
from aiohttp import web

from muster.errors import MusterError
from muster.gateway.access import Access, keep_confirming
from muster.gateway.audit import AuditLog, Entry
from muster.gateway.limits import Budget, Limits
from muster.gateway.reviews import Caller, Refusal
from muster.kube.errors import KubeError
from muster.runtime import metrics
from muster.runtime.tasks import race, supervised
from muster.tunnel.messages import BadRequest, Request, Response, read_response, request_headers
from muster.tunnel.relay import relay
from muster.tunnel.streams import Stream, StreamReset, Tunnel

_REASONS = {400: "BadRequest", 401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 429: "TooManyRequests"}


def failure(status: int, message: str) -> web.Response:
    """As the API server would give it, so that kubectl prints the message."""
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status, "message": message}
    body["reason"] = _REASONS.get(status, "ServiceUnavailable")
    # kubectl hides the body of a failed discovery request, but shows warnings.
    headers = (
        {"Retry-After": "1"}
        if status == 429
        else {"Warning": f"299 - {msgspec.json.encode(message).decode()}"}
    )
    return web.Response(
        status=status, body=msgspec.json.encode(body), content_type="application/json", headers=headers
    )


class Proxy:
    def __init__(
        self, access: Access, limits: Limits, audit: AuditLog, route: Callable[[str], Tunnel | None]
    ) -> None:
        self._access, self._limits, self._audit, self._route = access, limits, audit, route

    async def serve(
        self, request: web.BaseRequest, team: str, cluster: str, target: str
    ) -> web.StreamResponse:
        uri = target.encode(errors="backslashreplace").decode()
        entry = Entry(self._audit.new_id(), cluster, request.method, uri, request.remote or "", team=team)
        try:
            return await self._admit_and_forward(request, entry, target)
        except MusterError as error:
            has_begun, entry.error = bool(entry.status), str(error)
            if isinstance(error, KubeError):
                entry.error = "the gateway cannot ask the hub whether this is allowed"
            elif not isinstance(error, Refusal | BadRequest):
                entry.error = f"the cluster {cluster} does not answer: {error}"
            if has_begun and request.transport:  # Or a response that was cut would look complete.
                request.transport.abort()
            status = (
                error.status if isinstance(error, Refusal) else 400 if isinstance(error, BadRequest) else 503
            )
            entry.status = entry.status or status
            return failure(status, entry.error)
        finally:
            self._audit.write(entry, "ended")
            metrics.GATEWAY_REQUESTS.labels(entry.status).inc()

    async def _admit_and_forward(
        self, request: web.BaseRequest, entry: Entry, target: str
    ) -> web.StreamResponse:
        caller = Caller.of(request)
        user, entry.impersonator = await self._access.identify(caller)
        entry.user, entry.groups = user.name, user.groups
        scope = await self._access.authorize(user, entry.cluster, entry.team)
        headers, upgrade = request_headers(request.headers.items()), request.headers.get("Upgrade", "")
        sent = Request(
            entry.cluster,
            user.name,
            list(user.groups),
            entry.team,
            request.method,
            target,
            headers,
            upgrade,
            request.body_exists,
        )
        sent.check()
        if (tunnel := self._route(entry.cluster)) is None:
            raise Refusal(
                503, f"the cluster {entry.cluster} has no tunnel: {self._access.why_absent(entry.cluster)}"
            )
        with self._limits.stream(user.name, entry.cluster) as budget:
            self._audit.write(entry, "began")
            async with (
                await tunnel.open(msgspec.json.encode(sent)) as stream,
                supervised(lambda: keep_confirming(lambda: self._confirm_access(caller, entry, scope))),
            ):
                return await _Exchange(request, stream, budget, entry).run(sent)

    async def _confirm_access(self, caller: Caller, entry: Entry, scope: frozenset[str]) -> None:
        user, _ = await self._access.identify(caller)
        if not scope <= await self._access.authorize(user, entry.cluster, entry.team):
            raise Refusal(403, f"the rights of the team {entry.team} have changed")


class _Exchange:
    def __init__(self, request: web.BaseRequest, stream: Stream, budget: Budget, entry: Entry) -> None:
        self._request, self._stream, self._budget, self._entry = request, stream, budget, entry

    async def run(self, sent: Request) -> web.StreamResponse:
        if sent.has_body:
            return await race(self._respond(sent), self._send_body())
        if not sent.upgrade:
            self._stream.sends_nothing()
        return await self._respond(sent)

    async def _send_body(self) -> web.StreamResponse:
        """It never returns. The cluster may answer before it has read all."""
        with suppress(StreamReset):
            async for data in self._request.content.iter_any():
                await self._budget.spend(len(data))
                await self._stream.write(data)
            await self._stream.write(b"", last=True)
        return await asyncio.Future()

    async def _respond(self, sent: Request) -> web.StreamResponse:
        head, start = read_response(await self._stream.read())
        if head.status == 101:
            if not sent.upgrade:
                raise MusterError("its agent upgrades a connection unasked")
            return await self._take_over(head)
        if head.status == 401:
            raise MusterError("its API server does not accept the agent's credential")
        self._entry.status, self._entry.bytes = head.status, len(start)
        # The length is left to aiohttp, so that a cluster cannot put a second response on the user's connection.
        headers = [
            header for header in head.headers if header[0].lower() not in ("content-length", "upgrade")
        ]
        if self._stream.is_read:
            return web.Response(status=head.status, headers=headers, body=start)
        response = web.StreamResponse(status=head.status, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(self._request)
            await response.write(start)
            async for data in self._received():
                await response.write(data)
        return response

    async def _take_over(self, head: Response) -> web.StreamResponse:
        """aiohttp knows no SPDY, so the connection is taken from it. The client sends nothing before the 101."""
        transport, reader, loop = self._request.transport, asyncio.StreamReader(), asyncio.get_running_loop()
        self._entry.status = 101
        if transport is not None:
            protocol = asyncio.StreamReaderProtocol(reader)
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            fields = "".join(f"{name}: {value}\r\n" for name, value in head.headers)
            writer.write(f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n{fields}\r\n".encode())
            try:
                await relay(self._stream, self._received(), reader, writer)
            finally:
                transport.set_protocol(self._request.protocol)
                transport.close()
                loop.call_soon(self._request.protocol.force_close)
        return web.Response()

    async def _received(self) -> AsyncIterator[bytes]:
        async for data in self._stream.chunks():
            self._entry.bytes += len(data)
            await self._budget.spend(len(data))
            yield data
