"""The node agent: one connection to NATS, over which it reports, renews its lease, and gets its tasks."""

import asyncio
import fcntl
import random
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

import msgspec

from muster import clock
from muster.api.meta import Model
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Login, NatsLink, NoReply
from muster.bus.messages import CredentialGrant, Empty, LeaseRenewal, LogChunk, LogRequest, RequestRejected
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
        handlers = {
            subjects.to_node(self._key.public, subjects.WAKE): self._on_wake,
            subjects.to_node(self._key.public, subjects.LOG): self._send_log,
        }
        self._link = NatsLink(
            route(config, identity.ca), Login(self._key, identity.jwt), handlers, self._on_connection_change
        )

    async def run(self) -> None:
        """Runs until it is cancelled. It then stops its task, and tells the hub if it can."""
        config = self._config
        with (config.state_dir / "agent.lock").open("a") as lock:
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

    async def _send_log(self, message: "Msg") -> None:
        response: LogChunk | RequestRejected
        try:
            response = self._logs.read(msgspec.json.decode(message.data, type=LogRequest))
        except (msgspec.DecodeError, OSError) as error:
            response = RequestRejected(f"cannot read the log: {error}")
        await self._link.reply(message.reply, response)


async def _await_shielded(task: "asyncio.Task[NoReturn]") -> None:
    await asyncio.shield(task)


def _jittered(seconds: float) -> float:
    """Keeps nodes that connected at the same moment from all reporting at once."""
    return seconds * random.uniform(0.9, 1)
