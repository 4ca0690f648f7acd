"""One TLS connection to any of several NATS servers, with reconnection.

The library's own reconnection stops permanently on some errors and hides others, so it is not used.
"""

import asyncio
import base64
import logging
import random
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Self, TypeVar

import msgspec

from muster import clock
from muster.api.meta import Model
from muster.api.reasons import node as reasons
from muster.bus import subjects
from muster.bus.keys import Key
from muster.bus.messages import Reply, RequestRejected
from muster.errors import MusterError
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import race

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

Response = TypeVar("Response")
Handler = Callable[["Msg"], Awaitable[None]]

CONNECT_SECONDS = 5
PING_SECONDS = 10  # An unresponsive server is dropped after three pings.
MAX_RETRY_SECONDS = 7
REQUEST_SECONDS = 10


class NoReply(MusterError):
    """No usable reply arrived. The request may or may not have been acted on."""


class AuthenticationFailed(NoReply):
    """NATS does not accept the credentials."""


@dataclass(frozen=True)
class Route:
    addresses: Sequence[str]
    ca: str
    tls_name: str = ""  # The name that the certificate must cover, if not the host that is dialled.


@dataclass
class Login:
    key: Key
    jwt: str


class NatsLink:
    def __init__(
        self,
        route: Route,
        login: Login,
        handlers: Mapping[str, Handler] | None = None,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.login = login
        self.connected = asyncio.Event()
        self.up_since: float | None = None  # Monotonic.
        self.address = ""
        self._route, self._handlers, self._on_change = route, handlers or {}, on_change
        self._client: Client | None = None
        self._closed = asyncio.Event()
        self._tls = ssl.create_default_context(cadata=route.ca)

    async def run(self) -> NoReturn:
        failures, last_error = 0, ""
        while True:
            try:
                async with self.connect_once():
                    logs.info("connected to NATS", server=self.address)
                    connected_at, last_error = clock.monotonic(), ""
                    await race(self._closed.wait(), self._until_broken())
                logs.warning("lost NATS", server=self.address)
                failures = 0 if clock.monotonic() - connected_at > MAX_RETRY_SECONDS else failures
            except NoReply as error:
                if last_error != (last_error := str(error)):
                    logs.failure("cannot connect to NATS; retrying", error)
            failures += 1
            await clock.sleep(backoff(failures, 0.1, MAX_RETRY_SECONDS))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Stays connected during the block. It raises if the first connection takes too long."""
        connection = asyncio.create_task(self.run())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(2 * CONNECT_SECONDS):
                    await self.connected.wait()
            if self.up_since is None:
                raise MusterError(f"cannot connect to NATS at {', '.join(self._route.addresses)}")
            yield self
        finally:
            connection.cancel()
            await asyncio.wait([connection])

    @asynccontextmanager
    async def connect_once(self) -> AsyncIterator[Self]:
        """Connects without reconnection. Each address is tried once, in random order to spread the load."""
        problems: dict[str, NoReply] = {}
        for address in random.sample(self._route.addresses, len(self._route.addresses)):
            client, closed = _new_client(), asyncio.Event()
            try:
                try:
                    await race(self._connect(client, address, closed))
                except NoReply as error:
                    problems[address] = error
                    continue
                self._client, self._closed, self.address = client, closed, address
                self._set_up_since(clock.monotonic())
                yield self
                return
            finally:
                if self._client is client:
                    self._client = None
                    self._set_up_since(None)
                closed.set()
                await race(_close(client))
        error_type = (
            AuthenticationFailed
            if any(isinstance(problem, AuthenticationFailed) for problem in problems.values())
            else NoReply
        )
        raise error_type("; ".join(f"NATS at {server}: {problems[server]}" for server in sorted(problems)))

    async def request(self, subject: str, data: bytes, timeout: float = REQUEST_SECONDS) -> bytes:
        from nats import errors

        async def lost() -> NoReturn:
            await closed.wait()
            raise NoReply("the connection to NATS was lost")

        client, closed = self._client, self._closed
        if client is None:
            raise NoReply("there is no connection to NATS")
        try:
            # NATS drops messages silently, so this is the protocol's timer for sending a request again.
            async with clock.timeout(timeout):
                return (await race(client.request(subject, data, timeout), lost())).data
        except errors.NoRespondersError:
            raise NoReply("it is not connected to NATS") from None
        except TimeoutError:
            raise NoReply(f"no answer within {timeout:g} s") from None
        except (errors.Error, OSError) as error:
            raise NoReply(_cause(error)) from None

    async def ask(
        self, subject: str, message: Model, response_type: type[Response], timeout: float = REQUEST_SECONDS
    ) -> Response:
        """Sends a request and decodes the reply. RequestRejected is final, and other errors are worth a retry."""
        data = await self.request(subject, msgspec.json.encode(message), timeout)
        try:
            reply = msgspec.json.decode(data, type=Reply)
            if reply.refusal and reply.code == reasons.TRY_AGAIN:
                raise NoReply(reply.refusal)
            if reply.refusal:
                raise RequestRejected(reply.refusal, reason=reply.code)
            return msgspec.json.decode(reply.body, type=response_type)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise NoReply(f"cannot decode the reply: {error}") from None

    async def insist(
        self, subject: str, message: Model, response_type: type[Response], seconds: float
    ) -> Response:
        """`ask`, repeated until there is a reply or that much time has passed."""
        deadline, failures = clock.monotonic() + seconds, 0
        while True:
            try:
                return await self.ask(subject, message, response_type)
            except NoReply:
                if clock.monotonic() > deadline:
                    raise
            failures += 1
            await clock.sleep(backoff(failures, 0.05, 1))

    async def reply(self, subject: str, response: Model | RequestRejected) -> None:
        if isinstance(response, RequestRejected):
            reply = Reply(refusal=str(response), code=response.reason)
        else:
            reply = Reply(msgspec.Raw(msgspec.json.encode(response)))
        await self.send(subject, msgspec.json.encode(reply))

    async def send(self, subject: str, data: bytes = b"") -> None:
        """Publishes without confirmation. The message may be lost, so the receiver must not depend on it."""
        from nats import errors

        if self._client and subject:
            with suppress(errors.Error, OSError):
                await self._client.publish(subject, data)

    async def _until_broken(self) -> None:
        """Polls the connection, since the library never reports one that breaks while it holds unsent data."""
        while self._client and self._client.is_connected:
            await asyncio.sleep(1)

    def _set_up_since(self, up_since: float | None) -> None:
        self.up_since = up_since
        (self.connected.clear if up_since is None else self.connected.set)()
        self._on_change()

    async def _connect(self, client: "Client", address: str, closed: asyncio.Event) -> None:
        last_errors: list[Exception] = []

        async def on_error(error: Exception) -> None:
            last_errors[:] = [error]
            if "permissions violation" in str(error):
                logs.failure("NATS refused a subject", MusterError(_cause(error)))

        async def on_closed() -> None:
            closed.set()

        try:
            await client.connect(
                [f"tls://{address}"],
                tls=self._tls,
                tls_hostname=self._route.tls_name or None,
                user_jwt_cb=lambda: self.login.jwt.encode(),
                signature_cb=lambda nonce: base64.b64encode(self.login.key.sign(nonce.encode())),
                inbox_prefix=subjects.inbox(self.login.key.public),
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=CONNECT_SECONDS,
                ping_interval=PING_SECONDS,
                error_cb=on_error,
                disconnected_cb=on_closed,
            )
            for subject, handler in self._handlers.items():
                await client.subscribe(subject, cb=handler)
            await client.flush(CONNECT_SECONDS)
        except Exception as error:  # A peer that is not a NATS server makes the library fail in many ways.
            cause = _cause(last_errors[0] if last_errors else error)
            if "authorization violation" in cause.lower():
                raise AuthenticationFailed("these credentials are revoked, expired or unknown") from None
            raise NoReply(cause) from None


def _new_client() -> "Client":
    """Imports the library without aiohttp, which it loads for WebSockets: a quarter of an agent's memory."""
    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    hidden = "aiohttp" not in sys.modules
    if hidden:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
    try:
        from nats.aio.client import Client
    finally:
        if hidden:
            del sys.modules["aiohttp"]
    return Client()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The way that the library starts TLS makes asyncio warn whenever a connection ends."""
    return "eof_received() has no effect" not in str(record.msg)


async def _close(client: "Client") -> None:
    with suppress(Exception):  # It may be half connected, or its peer gone.
        async with asyncio.timeout(1):
            await client.close()


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message}"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "no answer"
    return str(getattr(error, "strerror", "") or error).removeprefix("nats: ") or type(error).__name__
