"""The node agent: one connection to NATS, over which it reports, renews its lease, and gets its tasks."""

import asyncio
import fcntl
import random
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

import msgspec

from muster.api.meta import Model
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Link, Login, NoAnswer
from muster.bus.messages import Empty, Grant, LogChunk, LogRequest, Refusal, Renewal
from muster.errors import MusterError
from muster.node import facts
from muster.node.config import NodeConfig
from muster.node.hosts import point_alias
from muster.node.identity import load_identity, route
from muster.node.oplog import OperationLogs
from muster.node.tasks import TaskService
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.tasks import pause, race

if TYPE_CHECKING:
    from nats.aio.msg import Msg

Answer = TypeVar("Answer")

RENEWALS_PER_LEASE = 4
FAREWELL_SECONDS = 3
REFUSED_SECONDS = 30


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
        self._tasks: TaskService | None = None
        handlers = {
            subjects.to_node(self._key.public, subjects.WAKE): self._woken,
            subjects.to_node(self._key.public, subjects.LOG): self._send_log,
        }
        self._link = Link(
            route(config, identity.ca), Login(self._key, identity.jwt), handlers, self._catch_up
        )

    async def run(self) -> None:
        """Until it is cancelled. It then stops its task, and tells the hub if it can."""
        config = self._config
        with (config.state_dir / "agent.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MusterError(f"another node agent is running on {config.state_dir}") from None
            self._logs.prepare()
            point_alias(config.hosts_file, config.proxy_server, config.state_dir)
            self._tasks = TaskService(config, self._logs, self._ask)
            logs.info("node agent is running", node=config.agent_id)
            connection = asyncio.create_task(self._link.run())  # It outlives the rest, for the farewell.
            try:
                await race(self._tasks.run(), self._report(), self._renew(), _outcome_of(connection))
            finally:
                await self._leave(self._tasks)
                connection.cancel()
                await asyncio.wait([connection])

    async def _leave(self, tasks: TaskService) -> None:
        if self._link.connected.is_set():
            with suppress(TimeoutError, MusterError):
                async with asyncio.timeout(FAREWELL_SECONDS):
                    await self._link.ask(subjects.to_hub(self._key.public, subjects.LEAVE), Empty(), Empty)
                    await tasks.deliver()

    async def _ask(self, verb: str, message: Model, answer: type[Answer]) -> Answer:
        failures, said = 0, ""
        while True:
            await self._link.connected.wait()
            try:
                return await self._link.ask(subjects.to_hub(self._key.public, verb), message, answer)
            except (NoAnswer, Refusal) as error:
                failures += 1
                if said != (said := str(error)):
                    refused = isinstance(error, Refusal)
                    logs.failure(
                        f"the hub {'refuses' if refused else 'does not answer'}", error, request=verb
                    )
                await asyncio.sleep(
                    backoff(failures, 0.1, REFUSED_SECONDS if isinstance(error, Refusal) else 7)
                )

    async def _report(self) -> NoReturn:
        while True:
            await self._link.connected.wait()
            self._report_due.clear()
            await self._ask(subjects.STATUS, await asyncio.to_thread(facts.report, self._config), Empty)
            await pause(self._report_due, _spread(self._config.status_seconds))

    async def _renew(self) -> NoReturn:
        while True:
            await self._link.connected.wait()
            self._renewal_due.clear()
            grant = await self._ask(subjects.LEASE, Renewal(expiry_of(self._identity.jwt)), Grant)
            if grant.jwt:
                self._link.login.jwt = self._identity.jwt = grant.jwt
                try:
                    self._identity.save(self._config.state_dir)
                except OSError as error:
                    logs.warning("cannot store the renewed credentials", error=error.strerror)
            await pause(self._renewal_due, _spread(grant.lease_seconds / RENEWALS_PER_LEASE))

    def _catch_up(self) -> None:
        """Anything may have been missed while the connection was down."""
        self._report_due.set()
        self._renewal_due.set()
        if self._tasks:
            self._tasks.wake.set()

    async def _woken(self, _: "Msg") -> None:
        if self._tasks:
            self._tasks.wake.set()

    async def _send_log(self, message: "Msg") -> None:
        answer: LogChunk | Refusal
        try:
            answer = self._logs.read(msgspec.json.decode(message.data, type=LogRequest))
        except (msgspec.DecodeError, OSError) as error:
            answer = Refusal(f"cannot read the log: {error}")
        await self._link.answer(message.reply, answer)


def run_agent(config: NodeConfig) -> None:
    """Runs until SIGTERM, SIGINT or SIGHUP. The hub's frame for processes would load its HTTP client too."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await race(NodeAgent(config).run(), stop.wait())
        logs.info("stopped")

    asyncio.run(main())


async def _outcome_of(task: "asyncio.Task[NoReturn]") -> None:
    await asyncio.shield(task)


def _spread(seconds: float) -> float:
    """Keeps a fleet that connected at one moment from reporting in step."""
    return seconds * random.uniform(0.9, 1)
