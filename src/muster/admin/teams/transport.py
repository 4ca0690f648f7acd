"""A member's connection to the hub. What RBAC cannot grant to one team is asked of the hub, as a TeamRequest."""

import asyncio
import secrets
import time
import zlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from muster.api.meta import Model, Object
from muster.api.placement import DECISIONS
from muster.api.team import TEAM_REQUESTS, TeamRequest, TeamRequestSpec
from muster.formats.packing import inflate
from muster.install.team_rbac import READABLE, RELAYED, WRITABLE
from muster.kube.client import JSON, Client
from muster.kube.errors import KubeError, Unreachable, api_error
from muster.kube.paths import parse_path
from muster.kube.transport import Headers, Params, Transport

ANSWER_SECONDS = 45  # The hub answers a watch after 20 s at the latest.
CLEANUP_SECONDS = 5


class _Event(Model):
    type: str
    object: msgspec.Raw


class TeamTransport(Transport):
    """Stands in for a client's transport, so that commands are the same for a team as for an administrator."""

    def __init__(self, direct: Client, team: str) -> None:
        super().__init__(direct.transport.connection, 32)
        self.direct, self.team = direct, team

    async def request(
        self, method: str, path: str, params: Params, headers: Headers, body: bytes | None = None
    ) -> bytes:
        if direct := self._direct_path(path):
            return await self.direct.transport.request(method, direct, params, headers, body)
        async with self._slots:
            return await self._relay(method, path, params, headers, body)

    async def lines(
        self, path: str, params: Params, headers: Headers, silence: float, opened: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
        if direct := self._direct_path(path):
            async with aclosing(
                self.direct.transport.lines(direct, params, headers, silence, opened)
            ) as lines:
                async for line in lines:
                    yield line
            return
        ends, version = time.monotonic() + int(params["timeoutSeconds"]), params["resourceVersion"]
        opened()
        while (left := round(ends - time.monotonic())) > 0:
            query = {**params, "resourceVersion": version, "timeoutSeconds": left}
            for line in (await self._relay("GET", path, query, headers, None)).split(b"\n"):
                yield line
            bookmark = msgspec.json.decode(line, type=_Event).object
            version = msgspec.json.decode(bookmark, type=Object).metadata.resource_version

    def _direct_path(self, path: str) -> str:
        """Empty if the hub has to relay it. A list across namespaces becomes one of the team's own."""
        if (parsed := parse_path(path)) is None:
            return path
        own = next(filter(parsed.is_for, [*WRITABLE, *READABLE]), None)
        if own and parsed.namespace == self.team:
            return path
        if own and own is not DECISIONS and not parsed.namespace:
            return own.path(None, self.team)
        return "" if any(map(parsed.is_for, RELAYED)) else path

    async def _relay(
        self, method: Any, path: str, params: Params, headers: Headers, body: bytes | None
    ) -> bytes:
        name, query = secrets.token_hex(8), {key: str(value) for key, value in params.items() if value != ""}
        spec = TeamRequestSpec(
            method, path, query, dict(headers).get("Accept", ""), zlib.compress(body) if body else b""
        )
        try:
            created = await self.direct.create(TEAM_REQUESTS, TEAM_REQUESTS.body(name, self.team, spec=spec))
            status = (await self._answered(created)).status
        finally:
            with suppress(KubeError, TimeoutError):  # The hub deletes it later.
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await self.direct.request("DELETE", TEAM_REQUESTS.path(name, self.team))
        response = inflate(status.body, "the hub's answer")
        if status.code >= 300:
            raise api_error(status.code, response)
        return response

    async def _answered(self, request: TeamRequest) -> TeamRequest:
        params: Params = {
            "watch": "true",
            "fieldSelector": f"metadata.name={request.name}",
            "resourceVersion": request.metadata.resource_version,
            "timeoutSeconds": ANSWER_SECONDS,
        }
        path = TEAM_REQUESTS.path(None, self.team)
        watch = self.direct.transport.lines(
            path, params, [("Accept", JSON)], ANSWER_SECONDS + 5, lambda: None
        )
        async with aclosing(watch):
            async for line in watch:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise api_error(200, bytes(event.object))
                if (latest := TEAM_REQUESTS.decode(bytes(event.object))).status.code:
                    return latest
        raise Unreachable(f"the hub has not answered the team {self.team}; is `muster hub` running?")
