"""Runs a long-lived service: its event loop, health server, leader election and shutdown."""

import asyncio
import resource
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import uvloop

from muster import clock
from muster.kube.client import Client
from muster.kube.errors import ApiError, Unreachable, retry_after
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.leader import Election
from muster.runtime.memory import map_large_blocks, return_free_memory
from muster.runtime.tasks import Result, race


class Service(Protocol):
    async def run(self) -> None: ...
    def problems(self) -> list[str]: ...


def run_service(make: Callable[[], Service], health_address: tuple[str, int] | None) -> None:
    """Runs until SIGTERM or SIGINT, which cancel the service so that it can release its lease."""

    async def main() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        service = make()
        coroutines: list[Coroutine[Any, Any, Any]] = [service.run(), stop.wait(), return_free_memory()]
        if health_address:
            from muster.runtime import health  # aiohttp's server side costs memory that few agents need.

            coroutines.append(health.serve(*health_address, service.problems))
        await race(*coroutines)
        logs.info("stopped")

    map_large_blocks()
    uvloop.run(main())


async def as_leader(
    work: Callable[[], Coroutine[Any, Any, None]], client: Client, leases: Sequence[str], namespace: str
) -> None:
    """Runs `work()` while holding all the leases. `client` can write only then; copy its guard to any other."""
    async with Client(client.transport.connection) as lease_client:
        elections = [Election(lease_client, name, namespace) for name in sorted(leases)]

        def guard() -> None:
            for election in elections:
                election.guard()

        client.transport.write_guard = guard
        # Every process acquires them in the same order, so none can deadlock.
        for position in reversed(range(len(elections))):
            work = partial(elections[position].lead, work, elections[position + 1 :])
        await work()


async def retry_until_ready(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Retries on API errors until it succeeds. A server that is starting returns every kind of error."""
    failures = 0
    while True:
        try:
            return await attempt()
        except (Unreachable, ApiError) as error:
            failures += 1
            logs.failure("waiting for the API server", error)
            await clock.sleep(max(backoff(failures, 0.2, 8), retry_after(error)))


def raise_file_limit() -> None:
    """For a process with a connection to every cluster. The usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses "unlimited".
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
