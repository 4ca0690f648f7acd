"""Fresh servers for one side of a comparison, with that side's processes on them."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.metrics import requests_served
from benchmarks.programs import Programs, install_api
from muster.admin.membership.acceptance import accept, get_cluster, is_ready
from muster.admin.membership.tokens import bootstrap_kubeconfig
from muster.api.builtin import NAMESPACES
from muster.api.cluster import AGENT_NAMESPACE, SETS
from muster.errors import MusterError
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.controlplane import ControlPlane, Etcd
from muster.local.files import write_private
from muster.local.ports import free_port
from muster.runtime.tasks import gather_all, map_concurrently
from muster.sources.programs import programs_folder
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import eventually

CLUSTER = "edge"
CLIENTS = 8
JOIN_SECONDS = 120
QUIET_CORES = 0.2  # Idle servers use about half of this.
SETTLE_SECONDS = 20  # OCM's agent polls every object, so with many works it is never quiet.

Item = TypeVar("Item")


class NotDone(MusterError):
    """The work that a row timed did not really happen."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise NotDone(problem)


@dataclass
class Rig:
    """With no `programs`, nothing runs but the servers, and the rows make the controllers' writes."""

    folder: Path
    programs: Programs | None
    scale: float
    hub: Client = field(init=False)
    kubeconfig: Path = field(init=False)  # The hub's.
    cluster: Client = field(init=False)
    clients: list[Client] = field(default_factory=list)  # One for each API server.
    servers: list[Child] = field(default_factory=list)
    hub_processes: list[Child] = field(default_factory=list)
    agent_processes: list[Child] = field(default_factory=list)

    @property
    def bare(self) -> bool:
        return self.programs is None

    def sized(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    async def load(self, send: Callable[[Item], Awaitable[Any]], items: Iterable[Item]) -> None:
        await map_concurrently(send, items, CLIENTS)

    def cpu_seconds(self) -> dict[str, float]:
        """Used so far. It shows whether a slow row is slow in the controllers or in the servers."""
        parts = {"servers": self.servers, "hub": self.hub_processes, "agent": self.agent_processes}
        return {part: sum(map(cpu_seconds, children)) for part, children in parts.items() if children}

    def process_ids(self) -> list[int | None]:
        return [child.pid for child in (*self.hub_processes, *self.agent_processes)]

    async def requests(self) -> float:
        """What its API servers have served so far, the load included."""
        return sum(await map_concurrently(requests_served, self.clients))

    async def settle(self) -> None:
        """Waits until what came before has died down, so that no row pays for another."""
        everything = [*self.servers, *self.hub_processes, *self.agent_processes]
        window, deadline = min(1, max(0.25, self.scale)), time.monotonic() + SETTLE_SECONDS
        while everything and time.monotonic() < deadline:
            if await cores_used(everything, window) < QUIET_CORES:
                return


@contextmanager
def temporary_rig(programs: Programs | None, scale: float = 1) -> Iterator[Rig]:
    """Its folder stays after a failure, for the logs."""
    rig = Rig(Path(tempfile.mkdtemp(prefix="muster-bench-")), programs, scale)
    try:
        yield rig
    except (MusterError, TimeoutError, AssertionError) as error:
        cause = ": ".join([*getattr(error, "__notes__", []), str(error) or "not done in time"])
        raise NotDone(f"{cause}\nThe logs are in {rig.folder}") from None
    shutil.rmtree(rig.folder)


@asynccontextmanager
async def no_servers(rig: Rig) -> AsyncIterator[None]:
    yield


@asynccontextmanager
async def hub_alone(rig: Rig) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        await start_hub(rig, stack, start_etcd(rig, stack))
        yield


@asynccontextmanager
async def hub_and_cluster(rig: Rig) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        etcd = start_etcd(rig, stack)
        _, plane = await gather_all(start_hub(rig, stack, etcd), start_cluster(rig, stack, etcd))
        if rig.programs:
            config, _ = await bootstrap_kubeconfig(rig.hub, 3600)
            bootstrap = write_private(rig.folder / "bootstrap.kubeconfig", config)
            agent = rig.programs.agent(rig.folder, CLUSTER, plane.kubeconfig, bootstrap)
            rig.agent_processes.append(start(agent, stack))
            await get_cluster(rig.hub, CLUSTER, JOIN_SECONDS)
            require(is_ready(await accept(rig.hub, CLUSTER, timeout=JOIN_SECONDS)), "the agent did not join")
        else:
            await rig.hub.create(NAMESPACES, NAMESPACES.body(CLUSTER))
        yield


def start(child: Child, stack: AsyncExitStack) -> Child:
    stack.callback(child.kill)
    child.start()
    return child


def start_etcd(rig: Rig, stack: AsyncExitStack) -> Etcd:
    port = free_port()
    etcd = Etcd(programs_folder(), rig.folder, port, free_port([port]))
    rig.servers.append(start(etcd.child, stack))
    return etcd


async def start_hub(
    rig: Rig, stack: AsyncExitStack, etcd: Etcd, install: Callable[[Client], Awaitable[None]] = install_api
) -> ControlPlane:
    plane = await start_plane(etcd, "hub", rig.programs.install if rig.programs else install, hub=True)
    rig.hub, rig.kubeconfig = await _adopt(rig, stack, plane), plane.kubeconfig
    if rig.programs:
        rig.hub_processes += [start(child, stack) for child in rig.programs.hub(rig.folder, plane.kubeconfig)]
        await eventually(lambda: rig.hub.find(SETS, "global"))  # Either hub makes it once it is running.
    return plane


async def start_cluster(rig: Rig, stack: AsyncExitStack, etcd: Etcd) -> ControlPlane:
    # A hub's controllers leave out the Deployment controller, which would undo the Feedback row's changes.
    plane = await start_plane(etcd, "cluster", lambda api: install_cluster(api, AGENT_NAMESPACE), hub=True)
    rig.cluster = await _adopt(rig, stack, plane)
    return plane


async def _adopt(rig: Rig, stack: AsyncExitStack, plane: ControlPlane) -> Client:
    stack.callback(stop_plane, plane)
    rig.servers += [plane.api_server, plane.controllers]
    rig.clients.append(client := await stack.enter_async_context(Client(plane.connection)))
    return client


async def cores_used(children: Sequence[Child], seconds: float) -> float:
    """Their CPU time over the next `seconds`, as a share of one core."""
    used, began = sum(map(cpu_seconds, children)), time.perf_counter()
    await asyncio.sleep(seconds)
    return (sum(map(cpu_seconds, children)) - used) / (time.perf_counter() - began)


def resident_mebibytes(children: Sequence[Child]) -> float:
    pages = sum(int(_proc(child, "statm").split()[1]) for child in children)
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mebibytes(child: Child) -> float:
    return int(_proc(child, "status").partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(child: Child, *, children: bool = False) -> float:
    """`children` adds the time of its own children that have ended."""
    ticks = _proc(child, "stat").rpartition(")")[2].split()[11 : 15 if children else 13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _proc(child: Child, name: str) -> str:
    if not child.alive:
        raise NotDone(f"{child.name} has ended: {child.last_log_line()}")
    return Path(f"/proc/{child.pid}/{name}").read_text()
