"""Makes the requests that arrive in the tunnel, as their users. The cluster's RBAC decides what they may do."""

import asyncio
import email
from contextlib import suppress
from dataclasses import replace
from typing import Self

import aiohttp
import msgspec

from muster import clock
from muster.errors import MusterError
from muster.kube.access import attributes_of_request, subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.kube.kubeconfig import Connection
from muster.runtime.tasks import supervised
from muster.tunnel.messages import Headers, Request, Response, request_headers
from muster.tunnel.relay import relay
from muster.tunnel.streams import FRAME_BYTES, Stream

RECHECK_SECONDS = 10  # The API server authorizes a watch or an exec only as it begins.
GATHER_SECONDS = 0.005
_decode = msgspec.json.Decoder(Request).decode


class Forwarder:
    """It has connections of its own, so that users cannot take those that deliver."""

    def __init__(self, cluster: Connection) -> None:
        own = tuple(header for header in cluster.headers if not header[0].startswith("Impersonate-"))
        self._client = Client(replace(cluster, headers=own))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.transport.close()

    async def serve(self, stream: Stream, payload: bytes) -> None:
        request = _decode(payload)
        request.check()
        user, groups = request.identity()
        headers = [*request_headers(request.headers), ("Impersonate-User", user)]
        headers += [("Impersonate-Group", group) for group in groups]
        try:
            async with supervised(lambda: self._confirm_access(request)):
                await (self._upgrade if request.upgrade else self._forward)(stream, request, headers)
        except (aiohttp.ClientError, OSError, asyncio.IncompleteReadError) as error:
            raise self._client.transport.unreachable(error) from None

    async def _forward(self, stream: Stream, request: Request, headers: Headers) -> None:
        body = stream.chunks() if request.has_body else None
        if body is None:
            stream.receives_nothing()
        async with await self._client.transport.pass_on(
            request.method, request.target, headers, body
        ) as response:
            head, content = (
                Response(response.status, [(str(k), v) for k, v in response.headers.items()]),
                response.content,
            )
            start = await _beginning(content)
            await stream.write(head.with_body(start), last=(is_done := content.at_eof()))
            while not is_done:
                data = await content.readany()
                await stream.write(data, last=(is_done := content.at_eof()))

    async def _upgrade(self, stream: Stream, request: Request, headers: Headers) -> None:
        """aiohttp knows no SPDY. Unless the server agrees to the upgrade, the user must not get the connection."""
        headers = [*headers, ("Connection", "Upgrade"), ("Upgrade", request.upgrade)]
        reader, writer = await self._client.transport.begin_raw(request.method, request.target, headers)
        try:
            line, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            fields = email.message_from_bytes(rest)
            head = Response(int(line.split()[1]), [(name, str(value)) for name, value in fields.items()])
            if head.status == 101:
                await stream.write(head.with_body(b""))
                await relay(stream, stream.chunks(), reader, writer)
            else:
                body = await reader.readexactly(min(int(fields.get("Content-Length", 0)), FRAME_BYTES))
                head.headers = [x for x in head.headers if x[0].lower() != "content-length"]
                await stream.write(head.with_body(body), last=True)
        finally:
            writer.close()

    async def _confirm_access(self, request: Request) -> None:
        attributes, (user, groups) = attributes_of_request(request.method, request.target), request.identity()
        if request.team:
            groups = ["system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
        while attributes:
            await clock.sleep(RECHECK_SECONDS)
            with suppress(KubeError):
                subject = {"user": user, "groups": [*groups, "system:authenticated"]}
                if not await subject_is_allowed(self._client, subject, **attributes):
                    raise MusterError("the cluster no longer allows this")


async def _beginning(content: aiohttp.StreamReader) -> bytes:
    """The server writes even a small response in several chunks, and each frame costs both ends more than this wait."""
    start = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(GATHER_SECONDS):
            while len(start) < FRAME_BYTES // 2 and not content.at_eof():
                start += await content.read(FRAME_BYTES // 2 - len(start))
    return start
