"""HTTP to one API server: credentials, proxies, timeouts, retries, and errors in Muster's own terms."""

import asyncio
import os
import random
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from muster import __version__, clock
from muster.kube import server_warnings
from muster.kube.credentials import Credentials
from muster.kube.errors import ConfigError, Unreachable, api_error
from muster.kube.kubeconfig import Connection, is_http_url
from muster.kube.proxies import environment_proxy

Params = Mapping[str, str | int]
Headers = Sequence[tuple[str, str]]

CONNECT_SECONDS = 10
MAX_HANDSHAKES = (
    8  # A process that is short of CPU would otherwise begin dozens at once, and finish none in time.
)
REQUEST_SECONDS = 70  # The server gives up on a request after 60 s, and its error says more than ours.
THROTTLED_ATTEMPTS = 8
THROTTLED_SECONDS = 120  # One request waits no longer than this in all. A longer wait is left to its caller.
MAX_RETRY_AFTER_SECONDS = 3600  # So that one absurd header cannot stop a watch for good.
# Each warning is a header, and the server sends up to 4,096 characters of them, in any number.
MAX_HEADERS, MAX_HEADER_BYTES = 4500, 32 << 10


class _Connector(aiohttp.TCPConnector):
    """Checks the write guard again once it has a connection, because the lease can be lost while connecting."""

    def __init__(self, guard: Callable[[str], None]) -> None:
        super().__init__(limit=0, keepalive_timeout=80, socket_factory=_keepalive_socket)
        self._guard, self._handshakes = guard, asyncio.Semaphore(MAX_HANDSHAKES)

    async def connect(
        self, req: aiohttp.ClientRequest, *args: Any, **options: Any
    ) -> aiohttp.connector.Connection:
        connection = await super().connect(req, *args, **options)
        try:
            self._guard(req.method)
        except Exception:
            connection.close()
            raise
        return connection

    async def _create_connection(self, *args: Any, **options: Any) -> ResponseHandler:
        async with self._handshakes:
            return await super()._create_connection(*args, **options)


class Transport:
    def __init__(self, connection: Connection, concurrency: int) -> None:
        self.use(connection)
        # Called before each write is sent. It raises if this process may no longer write.
        self.write_guard: Callable[[], None] | None = None
        self.on_response: Callable[[str, int], None] | None = None
        self._slots = asyncio.Semaphore(concurrency)  # Watches take none, so they cannot starve requests.
        self._session = aiohttp.ClientSession(
            connector=_Connector(self._guard),
            headers={"User-Agent": f"muster/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            max_headers=MAX_HEADERS,
            max_field_size=MAX_HEADER_BYTES,
        )

    def use(self, connection: Connection) -> None:
        """Uses this connection for later requests. Open watches are not affected."""
        proxy = connection.proxy_url or environment_proxy(connection.server, os.environ)
        if proxy and not is_http_url(proxy):
            setting = "proxy-url" if connection.proxy_url else "HTTPS_PROXY"
            raise ConfigError(f"{setting} must be an http or https proxy, such as http://proxy:3128")
        self.connection, self._credentials, self._proxy = connection, Credentials(connection), proxy

    def bypass_proxy(self) -> None:
        self._proxy = ""

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, params: Params, headers: Headers, body: bytes | None = None
    ) -> bytes:
        timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS, connect=CONNECT_SECONDS)
        try:
            async with (
                self._slots,
                await self._open(method, path, params, headers, body, timeout) as response,
            ):
                return await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self.unreachable(error) from error

    async def chunks(
        self,
        path: str,
        params: Params,
        headers: Headers,
        silence: float,
        opened: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[bytes, None]:
        """A response as it arrives. It ends quietly after `silence` seconds without a byte."""
        timeout = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=silence)
        try:
            async with await self._open("GET", path, params, headers, None, timeout) as response:
                opened()
                try:
                    async for chunk in response.content.iter_any():
                        yield chunk
                except aiohttp.SocketTimeoutError:
                    self._credentials.reconnect()
        except (aiohttp.ClientError, OSError) as error:
            raise self.unreachable(error) from error

    async def lines(
        self, path: str, params: Params, headers: Headers, silence: float, opened: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
        """aiohttp's own line reader refuses long lines, and one object can be megabytes."""
        unfinished: list[bytes] = []
        async with aclosing(self.chunks(path, params, headers, silence, opened)) as chunks:
            async for chunk in chunks:
                *finished, rest = chunk.split(b"\n")
                for line in finished:
                    yield b"".join([*unfinished, line])
                    unfinished.clear()
                unfinished.append(rest)

    async def pass_on(
        self, method: str, target: str, headers: Headers, body: AsyncIterator[bytes] | None
    ) -> aiohttp.ClientResponse:
        """Sends another's request once, and gives the response as it comes. It raises aiohttp's errors."""
        credential = await self._credentials.current()
        response = await self._session.request(
            method,
            URL(self.connection.server.rstrip("/") + target, encoded=True),
            data=body,
            headers=[*credential.headers, *headers],
            ssl=credential.tls,
            server_hostname=self.connection.tls_server_name or None,
            proxy=self._proxy or None,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            allow_redirects=False,
            auto_decompress=False,
            skip_auto_headers=("Content-Type",),
        )
        if response.status == 401:
            self._credentials.reject(credential)
        return response

    async def begin_raw(
        self, method: str, target: str, headers: Headers
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Sends a request without a body on a connection of its own. No part may have a line break."""
        if self._proxy:
            raise ConfigError("exec and port-forward need an agent that reaches its cluster without a proxy")
        credential, url = await self._credentials.current(), urlsplit(self.connection.server)
        name = self.connection.tls_server_name or url.hostname
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                url.hostname, url.port or 443, ssl=credential.tls, server_hostname=name
            )
        # uvloop drops what it has read ahead when the server closes, so it must not read ahead of a slow reader.
        writer.transport.set_read_buffer_limits(1, 0)  # type: ignore[attr-defined]
        fields = "".join(
            f"{key}: {value}\r\n" for key, value in [("Host", url.netloc), *credential.headers, *headers]
        )
        writer.write(f"{method} {url.path.rstrip('/')}{target} HTTP/1.1\r\n{fields}\r\n".encode())
        return reader, writer

    async def websocket(
        self, path: str, ping_seconds: float, max_bytes: int
    ) -> aiohttp.ClientWebSocketResponse:
        """It is closed with the transport."""
        credential = await self._credentials.current()
        try:
            async with asyncio.timeout(3 * CONNECT_SECONDS):
                return await self._session.ws_connect(
                    self.connection.server.rstrip("/") + path,
                    headers=credential.headers,
                    ssl=credential.tls,
                    server_hostname=self.connection.tls_server_name or None,
                    proxy=self._proxy or None,
                    heartbeat=ping_seconds,
                    max_msg_size=max_bytes,
                )
        except aiohttp.WSServerHandshakeError as error:
            raise Unreachable(f"{self.connection.server} answers {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise self.unreachable(error) from error

    async def _open(
        self,
        method: str,
        path: str,
        params: Params,
        headers: Headers,
        body: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        query = urlencode({name: value for name, value in params.items() if value != ""})
        url = URL(f"{self.connection.server.rstrip('/')}{path}{'?' if query else ''}{query}", encoded=True)
        attempt, waited, refreshed = 0, 0.0, False
        while True:
            attempt += 1
            credential = await self._credentials.current()
            self._guard(method)
            response = await self._session.request(
                method,
                url,
                data=body,
                headers=[*credential.headers, *headers],
                ssl=credential.tls,
                server_hostname=self.connection.tls_server_name or None,
                proxy=self._proxy or None,
                timeout=timeout,
                allow_redirects=False,
            )
            if self.on_response:
                self.on_response(method, response.status)
            if warnings := response.headers.getall("Warning", ()):
                server_warnings.show(self.connection.server, path, warnings)
            if response.status < 300:
                return response
            async with response:
                error = api_error(response.status, await response.read())
            asked = retry_after_seconds(response.headers)
            error.retry_after, seconds = asked or 0, 1 if asked is None else asked
            # A 429 means that nothing was done, so any request may be sent again. After a 503, only a read may.
            repeatable = response.status == 429 or (
                response.status == 503 and method == "GET" and bool(asked)
            )
            if (
                repeatable
                and attempt < THROTTLED_ATTEMPTS
                and (waited := waited + seconds) <= THROTTLED_SECONDS
            ):
                await clock.sleep(seconds * random.uniform(1, 1.2))
            elif response.status == 401 and not refreshed and self._credentials.reject(credential):
                refreshed = True
            else:
                raise error

    def _guard(self, method: str) -> None:
        if method != "GET" and self.write_guard:
            self.write_guard()

    def unreachable(self, error: Exception) -> Unreachable:
        match error:
            case aiohttp.ClientConnectorCertificateError():
                detail = getattr(error.certificate_error, "verify_message", "")
                cause = f"its certificate does not verify ({detail}); check the kubeconfig's CA and server"
            case aiohttp.ClientHttpProxyError():  # Its own text would show the proxy's password.
                cause = f"the proxy answered {error.status}"
            case aiohttp.ClientProxyConnectionError():
                cause = f"the proxy {error.host}:{error.port} does not answer"
            case aiohttp.ClientResponseError():  # This one's text would show it too.
                cause = "the answer is not HTTP; check the addresses of the server and any proxy"
            case aiohttp.InvalidURL():
                cause = "its address or its proxy's is not valid"
            case TimeoutError():
                self._credentials.reconnect()
                cause = "no answer in time"
            case aiohttp.ClientConnectorError() if isinstance(error.os_error, ConnectionRefusedError):
                cause = "connection refused; is it running?"
            case (
                aiohttp.ClientPayloadError()
                | aiohttp.ServerDisconnectedError()
                | ConnectionError()
                | EOFError()
            ):
                cause = "the connection was cut"
            case aiohttp.ClientOSError() if error.errno and error.errno > 1:
                cause = os.strerror(error.errno).lower()
            case _:
                cause = str(error) or type(error).__name__
        return Unreachable(f"cannot reach {self.connection.server}: {cause}")


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """A response's Retry-After, which is seconds or a date. None if it is absent or malformed."""
    text = headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return min(float(text), MAX_RETRY_AFTER_SECONDS)
    with suppress(ValueError, OverflowError):
        if until := parsedate_tz(text):
            sent = parsedate_tz(headers.get("Date", ""))  # The server's clock may differ from ours.
            seconds = mktime_tz(until) - (mktime_tz(sent) if sent else clock.now())
            return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
    return None


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket on which the kernel notices, within 30 s, that the other end has silently disappeared."""
    family, kind, protocol, *_ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 30_000}
    for name, value in options.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock
