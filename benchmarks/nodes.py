"""Measures one node agent, and one hub with many. Those are real agents, which share this process."""

import argparse
import asyncio
import logging
import resource
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

import uvloop

from benchmarks.programs import MUSTER, Muster
from benchmarks.rig import (
    Rig,
    cores_used,
    peak_mebibytes,
    require,
    start,
    start_etcd,
    start_hub,
    temporary_rig,
)
from benchmarks.table import markdown
from muster.admin.nodes.tokens import new_token
from muster.api.builtin import LEASES
from muster.api.node import FLEET_NODES, LEASE_SECONDS, NAMESPACE
from muster.api.operation import OPERATIONS, Step, new_operation
from muster.api.times import unix_time
from muster.bus.tokens import NodeToken
from muster.errors import MusterError
from muster.local.children import Child
from muster.local.nats import Nats
from muster.local.ports import free_port
from muster.node.agent import RENEWALS_PER_LEASE, NodeAgent
from muster.node.joining import join
from muster.node.settings import NodeConfig
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently, pause
from tests.support.nats import require_nats
from tests.support.waiting import Background, unique

MAX_STEP_NODES = 1000
WAIT_SECONDS = 900
Line = tuple[str, str, str]


class Bench:
    def __init__(self, rig: Rig, stack: AsyncExitStack, nats: Child, token: NodeToken) -> None:
        self._rig, self._stack, self._nats, self._token = rig, stack, nats, token
        self._background, self._changed = Background(), asyncio.Event()
        stack.push_async_callback(self._background.stop_all)
        self._nodes, self._operations = Informer(rig.hub, FLEET_NODES), Informer(rig.hub, OPERATIONS)
        for informer in (self._nodes, self._operations):
            informer.listen(lambda *_: self._changed.set())
            self._background.start(informer.run())

    async def one_node(self, trips: int) -> list[Line]:
        await self._join("single")
        command = [MUSTER, "node", "agent", "--config", self._rig.folder / "single" / "node.yaml"]
        agent = start(Child("node-agent", command, self._rig.folder / "node-agent.log"), self._stack)
        await self._until(lambda: self._is_ready("single"))
        await self._rig.settle()
        times = []
        for _ in range(trips):
            times.append(await self._run(["single"]))
            await asyncio.sleep(0.2)
        await self._run(["single"], "exec", command=["seq", "200000"])
        return [
            ("Node agent's peak resident memory", f"{peak_mebibytes(agent):.1f} MiB", "50 MiB"),
            (f"No-op round trip, median of {trips}", f"{statistics.median(times) * 1000:.0f} ms", "100 ms"),
            ("The slowest of those", f"{max(times) * 1000:.0f} ms", ""),
        ]

    async def many_nodes(self, count: int, rest_seconds: float) -> AsyncIterator[Line]:
        names, started_at = [f"n{number}" for number in range(count)], time.perf_counter()
        await map_concurrently(self._add, names)
        yield (
            f"{count:,} nodes: from joining until all are Ready",
            f"{time.perf_counter() - started_at:.1f} s",
            "",
        )
        cores = await self._rest(names, rest_seconds)
        yield f"Hub's CPU over {rest_seconds:g} s of their reports, with all Ready", f"{cores:.1%}", ""
        names = names[:MAX_STEP_NODES]
        yield f"One no-op on {len(names):,} of them", f"{await self._run(names):.1f} s", ""
        self._nats.kill()
        self._nats.start()
        yield "The same, begun as NATS is killed and restarted", f"{await self._run(names):.1f} s", ""
        yield "Hub's peak resident memory", f"{peak_mebibytes(self._rig.hub_processes[0]):.0f} MiB", ""

    async def _add(self, name: str) -> None:
        """A few at a time: this one process could not finish a thousand handshakes that began together."""
        self._background.start(NodeAgent(await self._join(name)).run())
        async with asyncio.timeout(WAIT_SECONDS):
            while not self._is_ready(name):
                await asyncio.sleep(0.05)

    def _is_ready(self, name: str) -> bool:
        return bool((node := self._nodes.get(name)) and node.ready)

    async def _rest(self, names: list[str], seconds: float) -> float:
        lapsed = []
        self._nodes.listen(lambda _, new: None if new and new.ready else lapsed.append(new))
        cores = await cores_used(self._rig.hub_processes, seconds)
        require(not lapsed, "a node stopped being Ready")
        oldest = time.time() - 1.5 * LEASE_SECONDS / RENEWALS_PER_LEASE
        leases = await self._rig.hub.list(LEASES, NAMESPACE)
        fresh = {lease.name for lease in leases if unix_time(lease.spec.renew_time) > oldest}
        require(fresh >= set(names), "a lease was not renewed in time")
        return cores

    async def _join(self, name: str) -> NodeConfig:
        folder = self._rig.folder / name
        overrides = {
            "agentID": name,
            "stateDir": str(folder),
            "hostsFile": str(folder / "hosts"),
            "allowExec": True,
        }
        return await join(self._token, folder / "node.yaml", overrides, timeout=WAIT_SECONDS)

    async def _run(self, nodes: list[str], action: str = "noop", **parameters: object) -> float:
        """From creating an operation until a watch shows its end."""
        name, started_at = unique("op"), time.perf_counter()
        step = Step("step", action, nodes, parameters=parameters)
        await self._rig.hub.create(OPERATIONS, new_operation(name, name, [step]))
        await self._until(lambda: (found := self._operations.get(name)) and found.ended)
        elapsed, status = time.perf_counter() - started_at, self._operations.get(name).status
        require((status.phase, status.steps[0].succeeded) == ("Succeeded", len(nodes)), status.message)
        return elapsed

    async def _until(self, holds: Callable[[], object]) -> None:
        async with asyncio.timeout(WAIT_SECONDS):
            while not holds():
                await pause(self._changed, None)


async def run() -> str:
    parser = argparse.ArgumentParser("python -m benchmarks.nodes", description=__doc__)
    parser.add_argument("--trips", type=int, default=60, help="round trips to one agent (default: 60)")
    parser.add_argument(
        "--nodes", type=int, default=1000, help="the fleet's size; 0 for none (default: 1000)"
    )
    parser.add_argument(
        "--rest", type=float, default=250, help="seconds at rest (default: 250, over a lease)"
    )
    options = parser.parse_args()
    if options.trips < 1 or options.nodes < 0 or options.rest <= 0:
        parser.error("--trips and --rest must be positive, and --nodes not negative")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    require_nats()
    with temporary_rig(Muster()) as rig:
        async with AsyncExitStack() as stack:
            await start_hub(rig, stack, start_etcd(rig, stack))
            nats = Nats(rig.folder, free_port())
            await nats.start(rig.hub, lambda child: start(child, stack))
            bench = Bench(rig, stack, nats.child, (await new_token(rig.hub, 86400))[0])
            lines = await bench.one_node(options.trips)
            print(*(": ".join(line[:2]) for line in lines), sep="\n", file=sys.stderr)
            if options.nodes:
                async for line in bench.many_nodes(options.nodes, options.rest):
                    print(": ".join(line[:2]), file=sys.stderr)
                    lines.append(line)
    return markdown(["Nodes", "Muster", "Target"], [list(line) for line in lines])


if __name__ == "__main__":
    logging.disable()  # A thousand agents would each say that they have lost NATS.
    try:
        print(uvloop.run(run()))
    except MusterError as error:
        sys.exit(f"error: {error}")
