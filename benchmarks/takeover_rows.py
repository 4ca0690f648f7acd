"""The rows that time a standby replica: from the leader's end until a change that was waiting has been acted on."""

import signal
import time
from collections.abc import Awaitable, Callable

from benchmarks.rig import CLUSTER, Rig
from muster.api.cluster import SETS
from muster.api.work import WORKS
from muster.local.children import Child
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import eventually, reaches, unique


async def hub_after_stop(rig: Rig) -> float:
    return await _takeover(rig, rig.hub_processes, signal.SIGTERM, _hub_acts)


async def agent_after_stop(rig: Rig) -> float:
    return await _takeover(rig, rig.agent_processes, signal.SIGTERM, _agent_acts)


# A replica sees at once that a neighbour on its machine has died. A frozen one looks like a kill on another.


async def hub_after_kill(rig: Rig) -> float:
    return await _takeover(rig, rig.hub_processes, signal.SIGSTOP, _hub_acts)


async def agent_after_kill(rig: Rig) -> float:
    return await _takeover(rig, rig.agent_processes, signal.SIGSTOP, _agent_acts)


async def _takeover(
    rig: Rig, processes: list[Child], number: signal.Signals, acts: Callable[[Rig], Awaitable[None]]
) -> float:
    """Afterwards the first replica runs alone again, for the next row."""
    (leader,) = processes
    await acts(rig)
    standby = Child(leader.name, leader.command, rig.folder / f"{unique('standby')}.log")
    standby.start()
    try:
        await eventually(lambda: "standing by" in standby.log.read_text())
        began = time.perf_counter()
        leader.send(number)
        await eventually(lambda: "became leader" in standby.log.read_text(), 300)
        await acts(rig)
        elapsed = time.perf_counter() - began
    finally:
        standby.kill()
        leader.kill()
    leader.start()
    return elapsed


async def _hub_acts(rig: Rig) -> None:
    made = await rig.hub.create(SETS, SETS.body(unique("set"), spec={}))
    await reaches(rig.hub, SETS, made.name, "", "ClusterSetEmpty", timeout=300)


async def _agent_acts(rig: Rig) -> None:
    name = unique("takeover")
    await rig.hub.create(WORKS, work(name, CLUSTER, [config_map(name, "default")]))
    await eventually(lambda: rig.cluster.find(CONFIG_MAPS, name, "default"), 300)
