"""The node agent: one connection to NATS, over which it reports, renews its lease, and gets its tasks."""

import asyncio
import fcntl
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

import msgspec

from muster import clock
from muster.api.meta import Model
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Handler, Login, NatsLink, NoReply
from muster.bus.messages import (
    CredentialGrant,
    Empty,
    LeaseRenewal,
    LogRequest,
    RequestRejected,
    ShellRequest,
    UploadChunk,
)
from muster.errors import MusterError
from muster.node import facts
from muster.node.hosts_file import update_alias
from muster.node.identity import load_identity, route
from muster.node.oplog import OperationLogs
from muster.node.settings import NodeConfig
from muster.node.tasks import TaskRunner
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import pause, race

if TYPE_CHECKING:
    from nats.aio.msg import Msg

    from muster.node.shell import Shells

Request = TypeVar("Request")
Response = TypeVar("Response")

RENEWALS_PER_LEASE = 4
SHUTDOWN_SECONDS = 3
MAX_REJECTED_RETRY_SECONDS = 30


class NodeAgent:
    def __init__(self, config: NodeConfig) -> None:
        identity = load_identity(config.state_dir)
        if identity is None or not identity.jwt:
            raise MusterError(
                f"this machine has no credentials in {config.state_dir}; run `muster node join`"
            )
        if identity.name != config.agent_id:
            raise MusterError(
                f"agentID is {config.agent_id}, but this machine joined as {identity.name}; "
                "to rename a node, remove it and join again"
            )
        self._config, self._identity, self._key = config, identity, Key(identity.seed)
        self._logs = OperationLogs(config)
        self._report_due, self._renewal_due = asyncio.Event(), asyncio.Event()
        self._tasks: TaskRunner | None = None
        self._shells: Shells | None = None
        self._answering: set[asyncio.Task[None]] = set()
        by_verb = {
            subjects.WAKE: self._on_wake,
            subjects.LOG: self._answer(LogRequest, self._read_log),
            subjects.UPLOAD: self._answer(UploadChunk, self._receive),
            subjects.SHELL: self._answer(ShellRequest, self._use_shell),
        }
        handlers = {subjects.to_node(self._key.public, verb): handler for verb, handler in by_verb.items()}
        self._link = NatsLink(
            route(config, identity.ca), Login(self._key, identity.jwt), handlers, self._on_connection_change
        )

    async def run(self) -> None:
        """Runs until it is cancelled. It then stops its task, and tells the hub if it can."""
        config = self._config
        with config.lock_file.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MusterError(f"another node agent is running on {config.state_dir}") from None
            self._logs.prepare()
            update_alias(config.hosts_file, config.proxy_server, config.state_dir)
            self._tasks = TaskRunner(config, self._logs, self._request)
            logs.info("node agent is running", node=config.agent_id)
            connection = asyncio.create_task(self._link.run())  # It outlives the others, for `_leave`.
            try:
                await race(self._tasks.run(), self._report(), self._renew(), _await_shielded(connection))
            finally:
                if self._shells:
                    self._shells.close()
                await self._leave(self._tasks)
                connection.cancel()
                await asyncio.wait([connection])

    async def _leave(self, tasks: TaskRunner) -> None:
        if self._link.connected.is_set():
            with suppress(TimeoutError, MusterError):
                async with asyncio.timeout(SHUTDOWN_SECONDS):
                    await self._link.ask(subjects.to_hub(self._key.public, subjects.LEAVE), Empty(), Empty)
                    await tasks.send_result()

    async def _request(self, verb: str, message: Model, response_type: type[Response]) -> Response:
        failures, last_error = 0, ""
        while True:
            await self._link.connected.wait()
            try:
                return await self._link.ask(subjects.to_hub(self._key.public, verb), message, response_type)
            except (NoReply, RequestRejected) as error:
                failures += 1
                rejected = isinstance(error, RequestRejected)
                if last_error != (last_error := str(error)):
                    logs.failure(
                        f"the hub {'rejects the request' if rejected else 'does not answer'}",
                        error,
                        request=verb,
                    )
                await clock.sleep(backoff(failures, 0.1, MAX_REJECTED_RETRY_SECONDS if rejected else 7))

    async def _report(self) -> NoReturn:
        while True:
            await self._link.connected.wait()
            self._report_due.clear()
            await self._request(subjects.STATUS, await asyncio.to_thread(facts.report, self._config), Empty)
            await pause(self._report_due, _jittered(self._config.status_seconds))

    async def _renew(self) -> NoReturn:
        while True:
            await self._link.connected.wait()
            self._renewal_due.clear()
            grant = await self._request(
                subjects.LEASE, LeaseRenewal(expiry_of(self._identity.jwt)), CredentialGrant
            )
            if grant.jwt:
                self._link.login.jwt = self._identity.jwt = grant.jwt
                try:
                    self._identity.save(self._config.state_dir)
                except OSError as error:
                    logs.warning("cannot store the renewed credentials", error=error.strerror)
            await pause(self._renewal_due, _jittered(grant.lease_seconds / RENEWALS_PER_LEASE))

    def _on_connection_change(self) -> None:
        """Repeats every request, since anything may have been missed while the connection was down."""
        self._report_due.set()
        self._renewal_due.set()
        if self._tasks:
            self._tasks.wake.set()

    async def _on_wake(self, _: "Msg") -> None:
        if self._tasks:
            self._tasks.wake.set()

    def _answer(self, model: type[Request], handle: Callable[[Request], Awaitable[Model]]) -> Handler:
        """Each request gets a task, since a shell's read waits."""

        async def reply(message: "Msg") -> None:
            response: Model | RequestRejected
            try:
                response = await handle(msgspec.json.decode(message.data, type=model))
            except RequestRejected as rejection:
                response = rejection
            except (msgspec.DecodeError, OSError) as error:
                response = RequestRejected(f"the node cannot do that: {error}")
            await self._link.reply(message.reply, response)

        async def start(message: "Msg") -> None:
            self._answering.add(task := asyncio.create_task(reply(message)))
            task.add_done_callback(self._answering.discard)

        return start

    async def _read_log(self, request: LogRequest) -> Model:
        return self._logs.read(request)

    async def _receive(self, chunk: UploadChunk) -> Model:
        from muster.node.upgrading import receive  # Imported on first use, which keeps an idle agent small.

        return receive(chunk)

    async def _use_shell(self, request: ShellRequest) -> Model:
        from muster.node.shell import Shells

        self._shells = self._shells or Shells(self._config)
        return await self._shells.handle(request)


async def _await_shielded(task: "asyncio.Task[NoReturn]") -> None:
    await asyncio.shield(task)


def _jittered(seconds: float) -> float:
    """Keeps nodes that connected at the same moment from all reporting at once."""
    return seconds * random.uniform(0.9, 1)
