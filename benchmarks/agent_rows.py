"""The rows that measure one agent. Each returns its figure after checking that the work was done."""

import asyncio
import statistics
import time
from collections.abc import Sequence

from benchmarks import bare
from benchmarks.rig import CLUSTER, Rig, cores_used, require, resident_mebibytes
from benchmarks.watching import watching
from muster.api.conditions import is_true
from muster.api.meta import Json, Object
from muster.api.work import WORK_SUMMARIES, WORKS, ManifestWork, WorkSummary
from muster.runtime.tasks import gather_all
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config, config_map, deployment, work

NAMESPACE = "default"
DELIVERY_GAP_SECONDS = 0.2
# A poller's delay depends on when the change comes, so these spread the changes over OCM's 10 s cycle.
FEEDBACK_GAP_SECONDS = (1, 3, 5, 7, 9)
REST_SECONDS = 60  # Long enough to include a heartbeat and a health probe.


async def deliver(rig: Rig) -> float:
    works = [_work(f"deliver-{number}", 1) for number in range(rig.sized(60))]
    times: list[float] = []

    async def timed(count: int) -> None:
        began = time.perf_counter()
        await seen.number(count)
        times.append(time.perf_counter() - began)

    def ours(each: Object) -> bool:
        return each.name.startswith("deliver-")

    async with watching(rig.cluster, CONFIG_MAPS, ours, NAMESPACE) as seen:
        for count, body in enumerate(works, 1):
            await gather_all(timed(count), _send(rig, body))
            await asyncio.sleep(DELIVERY_GAP_SECONDS)
    await _require_delivered(rig, works)
    return statistics.median(times)


async def burst(rig: Rig) -> float:
    works = [_work(f"burst-{number}", 3) for number in range(rig.sized(500))]

    def done(each: WorkSummary) -> bool:
        return each.name.startswith("burst-") and is_true(each.status.conditions, "Available")

    async with watching(rig.hub, WORK_SUMMARIES, done, CLUSTER) as available:
        began = time.perf_counter()
        await rig.load(lambda body: _send(rig, body), works)
        await available.number(len(works))
        elapsed = time.perf_counter() - began
    await _require_delivered(rig, works)
    return elapsed


async def feedback(rig: Rig) -> float:
    name, times = "feedback", []
    rule = config(DEPLOYMENTS, name, NAMESPACE, feedbackRules=[{"type": "WellKnownStatus"}])
    await rig.hub.create(WORKS, work(name, CLUSTER, [deployment(name, NAMESPACE)], manifestConfigs=[rule]))
    async with watching(rig.hub, WORKS, _has_reported, CLUSTER, name) as reported:
        await reported.number(1)
    for ready, gap in enumerate(FEEDBACK_GAP_SECONDS, 1):
        await asyncio.sleep(gap * min(1, rig.scale))
        times.append(await _time_feedback(rig, name, ready))
    return statistics.median(times)


async def cpu_at_rest(rig: Rig) -> float:
    used = await cores_used(rig.agent_processes, max(1, REST_SECONDS * rig.scale))
    await _require_alert(rig, "after-rest")
    return used


async def memory(rig: Rig) -> float:
    resident = resident_mebibytes(rig.agent_processes)
    await _require_alert(rig, "after-memory")
    return resident


def _work(name: str, manifests: int) -> Json:
    maps = [f"{name}-{number}" for number in range(manifests)]
    return work(
        name, CLUSTER, [config_map(map_name, NAMESPACE, text=map_name.ljust(500, ".")) for map_name in maps]
    )


async def _send(rig: Rig, body: Json) -> None:
    await rig.hub.create(WORKS, body)
    if rig.bare:
        await bare.apply_work(rig.hub, rig.cluster, body)


async def _time_feedback(rig: Rig, name: str, ready: int) -> float:
    def shows_it(each: ManifestWork) -> bool:
        manifests = each.status.resource_status.manifests
        values = [value for manifest in manifests for value in manifest.status_feedback.values]
        return any((value.name, value.field_value.integer) == ("ReadyReplicas", ready) for value in values)

    async with watching(rig.hub, WORKS, shows_it, CLUSTER, name) as shown:
        require(not shown.keys, "the hub showed the status before it was written")
        began = time.perf_counter()
        status = {"replicas": ready, "readyReplicas": ready}
        await rig.cluster.patch(DEPLOYMENTS, name, NAMESPACE, {"status": status}, "status")
        await shown.number(1)
        return time.perf_counter() - began


def _has_reported(each: ManifestWork) -> bool:
    return is_true(each.status.conditions, "Available")


async def _require_delivered(rig: Rig, works: Sequence[Json]) -> None:
    live = {obj.name: obj for obj in await rig.cluster.list(CONFIG_MAPS, NAMESPACE)}
    for body in works:
        for manifest in body["spec"]["workload"]["manifests"]:
            name = manifest["metadata"]["name"]
            require(name in live and live[name].json()["data"] == manifest["data"], f"{name} is not as sent")
            require(live[name].metadata.owner_references, f"{name} belongs to no record")


async def _require_alert(rig: Rig, name: str) -> None:
    """An agent that has hung, or dropped its works, would be cheap too."""
    body = _work(name, 1)
    async with watching(rig.hub, WORKS, _has_reported, CLUSTER, name) as reported:
        await _send(rig, body)
        await reported.number(1)
    await _require_delivered(rig, [body])
    works = await rig.hub.list(WORK_SUMMARIES, CLUSTER)
    require(all(is_true(work.status.conditions, "Available") for work in works), "a work is not Available")
