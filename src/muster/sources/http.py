"""HTTP requests to servers that users name: with limits, to allowed addresses only, and always with verified TLS."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urljoin

import aiohttp

from muster import __version__
from muster.api.reasons import source as reasons
from muster.errors import MusterError
from muster.kube.proxies import environment_proxy
from muster.sources.access import Access, Address
from muster.sources.addresses import check_address, check_proxied

MAX_BYTES = 64 * 1024 * 1024
MAX_REDIRECTS = 5
_REDIRECTS = 301, 302, 303, 307, 308


class TooLarge(MusterError):
    reason = reasons.TOO_LARGE


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


async def request(
    url: str,
    access: Access,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    limit: int = MAX_BYTES,
    seconds: float | None = 120,
    sink: Callable[[bytes], object] | None = None,
    follow: bool = True,
) -> Response:
    """A POST if there is a body, and else a GET, which follows redirects. `sink` takes a successful answer's body.

    A `limit` of 0 reads no body. Errors name the host alone, since the rest of an address can be a secret.
    """
    first, sent = Address.of(url), dict(headers or {})
    try:
        async with asyncio.timeout(seconds):
            for _ in range(MAX_REDIRECTS + 1):
                response = await _send(url, access.on(url), sent, body, limit, sink)
                target = response.headers.get("Location", "")
                if body is not None or not follow or response.status not in _REDIRECTS or not target:
                    return response
                before, url = Address.of(url), urljoin(url, target.replace(" ", "%20"))
                if before.scheme == "https" and Address.of(url).scheme != "https":
                    raise MusterError(f"{before.host} redirects to an address without TLS")
                if Address.of(url).server != first.server:
                    sent.pop("Authorization", None)
    except TimeoutError:
        raise MusterError(f"{first.host} has not answered in time") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise MusterError(f"cannot reach {Address.of(url).host}: {_cause(error)}") from None
    raise MusterError(f"{first.host} redirects more than {MAX_REDIRECTS} times")


async def download(url: str, access: Access) -> bytes:
    response = await request(url, access)
    require_ok(response, url)
    return response.body


def require_ok(response: Response, url: str) -> None:
    if not response.ok:
        address = Address.of(url)
        fix = "; check the credentials" if response.status in (401, 403) else ""
        raise MusterError(f"{address.host} answers {response.status} for {address.path[:200]}{fix}")


async def _send(
    url: str,
    access: Access,
    headers: Mapping[str, str],
    body: bytes | None,
    limit: int,
    sink: Callable[[bytes], object] | None,
) -> Response:
    address, own = Address.of(url), {"User-Agent": f"muster/{__version__}"}
    if address.scheme not in ("http", "https"):
        raise MusterError("the address must start with https:// or http://")
    if proxy := environment_proxy(url, os.environ):
        await check_proxied(address.host)
    if access.authorization:
        own["Authorization"] = access.authorization
    tls = await asyncio.to_thread(_tls, access.ca) if address.scheme == "https" else True
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, socket_factory=_checked_socket),
            timeout=aiohttp.ClientTimeout(sock_connect=20, sock_read=60),
        ) as session,
        session.request(
            "GET" if body is None else "POST",
            url,
            headers=own | dict(headers),
            data=body,
            proxy=proxy or None,
            allow_redirects=False,
        ) as response,
    ):
        chunks, size = list[bytes](), 0
        take = sink if sink and response.status < 300 else chunks.append
        while limit and (chunk := await response.content.readany()):
            if max(size := size + len(chunk), response.content_length or 0) > limit:
                raise TooLarge(
                    f"{address.host} sends more than {limit / (1 << 20):g} MiB, which is the limit"
                )
            take(chunk)
        return Response(response.status, response.headers, b"".join(chunks))


def _checked_socket(info: Any) -> socket.socket:
    """Every connection comes through here, with the address that its name has resolved to."""
    family, type, protocol, _, (address, *_) = info
    check_address(address)
    return socket.socket(family, type, protocol)


@lru_cache(maxsize=16)
def _tls(ca: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=ca or None)
    except (ssl.SSLError, TypeError):
        raise MusterError("ca.crt holds no certificate in PEM") from None


def _cause(error: Exception) -> str:
    """aiohttp's own texts quote the address, and the proxy's password."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "its certificate is not trusted; give its CA"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return "the name does not resolve"
        case aiohttp.ClientSSLError():
            return "it does not speak TLS"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "it gives no valid answer"
