"""One agent's peak memory with many works, before and after its cluster is filled with others' objects."""

from benchmarks.rig import CLUSTER, Rig, hub_and_cluster, peak_mebibytes, require
from benchmarks.watching import watching
from muster.api.builtin import NAMESPACES
from muster.api.conditions import is_true
from muster.api.meta import Object
from muster.api.work import WORK_SUMMARIES, WORKS
from tests.support.objects import CONFIG_MAPS, config_map, work

UNRELATED_PER_WORK = 10
_TEXT = "." * 500


async def measure(rig: Rig, works: int) -> tuple[float, float]:
    """The unrelated objects are ConfigMaps too, so the agent's watch and its lists see every one."""
    async with hub_and_cluster(rig):
        async with watching(
            rig.hub, WORK_SUMMARIES, lambda obj: is_true(obj.status.conditions, "Available"), CLUSTER
        ) as available:
            bodies = (
                work(f"w{n}", CLUSTER, [config_map(f"w{n}", "default", text=_TEXT)]) for n in range(works)
            )
            await rig.load(lambda body: rig.hub.create(WORKS, body), bodies)
            await available.number(works)
        alone = await _peak_through_restart(rig, works)
        await rig.cluster.create(NAMESPACES, NAMESPACES.body("others"))
        await rig.load(
            lambda n: rig.cluster.create(CONFIG_MAPS, config_map(f"other-{n}", "others", text=_TEXT)),
            range(works * UNRELATED_PER_WORK),
        )
        return alone, await _peak_through_restart(rig, works)


async def _peak_through_restart(rig: Rig, works: int) -> float:
    """The restarted agent must repair a sample from all over its works, the last included."""
    (agent,), sample = rig.agent_processes, {f"w{n}" for n in range(works - 1, -1, -max(1, works // 50))}
    before = peak_mebibytes(agent)
    agent.kill()
    for name in sample:
        await rig.cluster.delete(CONFIG_MAPS, await rig.cluster.get(CONFIG_MAPS, name, "default"))
    async with watching(
        rig.cluster, CONFIG_MAPS.seen_as(Object), lambda x: x.name in sample, "default"
    ) as back:
        require(not back.keys, "the sample was not deleted")
        agent.start()
        await back.number(len(sample))
    await rig.settle()
    return max(before, peak_mebibytes(agent))
