"""Takes webhooks from GitHub, GitLab and Gitea at /hooks/NAMESPACE/NAME. Every replica serves them.

A webhook only makes the hub poll the source now. Nothing in its body is read.
"""

import asyncio
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping

from aiohttp import web

from muster.api.source import FETCH_REQUESTED, SOURCES
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.runtime.health import serve_app
from muster.sources.access import read_secret, text_in

MAX_BODY_BYTES = 25 * 1024 * 1024  # GitHub's own limit.
BODY_SECONDS = 10
MAX_LOOKUPS = 4  # Anyone can make it ask the API server.
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


def is_signed(headers: Mapping[str, str], token: str, mac: str) -> bool:
    """`mac` is the body's HMAC-SHA256 with the token, in hex. GitLab sends the token itself."""
    expected = {"X-Hub-Signature-256": f"sha256={mac}", "X-Gitea-Signature": mac, "X-Gitlab-Token": token}
    return bool(token) and any(
        hmac.compare_digest(headers.get(name, "").encode(errors="replace"), value.encode())
        for name, value in expected.items()
    )


class Receiver:
    def __init__(self, hub: Client) -> None:
        self._hub, self._lookups = hub, asyncio.Semaphore(MAX_LOOKUPS)

    async def serve(self, host: str, port: int) -> None:
        app = web.Application()
        app.add_routes([web.post("/hooks/{namespace}/{name}", self._receive)])
        await serve_app(app, host, port)

    async def _receive(self, request: web.Request) -> web.Response:
        name, namespace = request.match_info["name"], request.match_info["namespace"]
        try:
            token = await self._token(name, namespace)
            mac, size = hmac.new(token.encode(), digestmod=hashlib.sha256), 0
            async with asyncio.timeout(BODY_SECONDS):
                while chunk := await request.content.readany():
                    if max(size := size + len(chunk), request.content_length or 0) > MAX_BODY_BYTES:
                        return web.Response(status=413, text="the body is over 25 MiB\n")
                    mac.update(chunk)
            if not is_signed(request.headers, token, mac.hexdigest()):
                return web.Response(status=401, text="no such source, or not signed with its secret\n")
            requested = {"metadata": {"annotations": {FETCH_REQUESTED: secrets.token_hex(8)}}}
            await self._hub.patch(SOURCES, name, namespace, requested)
        except TimeoutError:
            return web.Response(status=408)
        except KubeError:
            return web.Response(status=503, text="the hub's API server does not answer\n")
        return web.Response(status=202, text="fetching\n")

    async def _token(self, name: str, namespace: str) -> str:
        """Empty if there is none. The answer does not tell a stranger which sources exist."""
        if not (_NAME.fullmatch(name) and _NAME.fullmatch(namespace)):
            return ""
        async with self._lookups:
            source = await self._hub.find(SOURCES, name, namespace)
            try:
                secret = source and await read_secret(self._hub, source.spec.webhook_secret, namespace)
            except MusterError as error:
                if isinstance(error, KubeError):
                    raise
                return ""
        return text_in(secret.data, "token") if secret else ""
