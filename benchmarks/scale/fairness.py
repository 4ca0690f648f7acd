"""Measures how long the hub takes to decide a Placement, alone and beside a namespace that is at every limit.

Run it with `python -m benchmarks.scale.fairness`.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
from contextlib import AsyncExitStack

import uvloop

from benchmarks.metrics import HealthPort, total
from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, require, start, start_etcd, start_hub, temporary_rig
from benchmarks.scale.charts import Answerer, announce_agent, time_placements
from benchmarks.scale.release import WAIT_SECONDS, join
from benchmarks.table import markdown
from muster.api.builtin import NAMESPACES
from muster.api.cluster import SET_BINDINGS
from muster.api.placement import PLACEMENTS
from muster.errors import MusterError
from muster.install.hub_setup import install_hub
from muster.local.children import Child
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.sources.tree import write_files
from tests.hub.placement.test_fairness import COSTLY_CEL
from tests.support.waiting import Background, eventually

BUSY, PLACEMENT_COUNT, RELEASE_COUNT, SAMPLES = "busy", 50, 10, 15
ENDLESS_CHART = {
    "Chart.yaml": b"{apiVersion: v2, name: endless, version: 1.0.0}",
    "templates/loop.yaml": b"{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}",
}


async def measure(rig: Rig, size: int) -> list[list[str]]:
    names, tasks, health = [f"cluster-{number:04}" for number in range(size)], Background(), HealthPort()
    async with AsyncExitStack() as stack:
        plane, hub = await start_hub(rig, stack, start_etcd(rig, stack), install_hub), rig.hub
        stack.push_async_callback(tasks.stop_all)
        command = [str(MUSTER), "hub", f"--kubeconfig={plane.kubeconfig}", health.flag]
        start(Child("hub", command, rig.folder / "hub.log"), stack)
        await join(hub, names)
        await map_concurrently(lambda name: announce_agent(hub, name), names)
        manager = Manager(hub)
        tasks.start(manager.run([Answerer(manager)]))
        await eventually(health.is_idle, WAIT_SECONDS, pause=1)

        async def row(title: str, prefix: str) -> list[str]:
            seconds: list[float] = []
            probe = tasks.start(time_placements(hub, prefix, seconds))
            await eventually(lambda: len(seconds) >= SAMPLES, WAIT_SECONDS, pause=1)
            await tasks.stop(probe)
            return [title, f"{statistics.median(seconds):.2f} s", f"{max(seconds):.2f} s"]

        alone = await row("Alone", "alone")
        await hub.create(NAMESPACES, NAMESPACES.body(BUSY))
        await hub.create(SET_BINDINGS, SET_BINDINGS.body("global", BUSY, spec={"clusterSet": "global"}))
        write_files(ENDLESS_CHART, rig.folder / "chart")
        for number in range(RELEASE_COUNT):
            apply = [
                str(MUSTER),
                "apply",
                f"endless-{number}",
                f"--chart={rig.folder / 'chart'}",
                "--no-wait",
            ]
            apply += [f"--release-namespace={BUSY}", f"--kubeconfig={plane.kubeconfig}"]
            await asyncio.to_thread(subprocess.run, apply, check=True, stdout=subprocess.DEVNULL)
        for number in range(PLACEMENT_COUNT):
            await hub.create(
                PLACEMENTS, PLACEMENTS.body(f"costly-{number}", BUSY, spec={"predicates": COSTLY_CEL})
            )
        beside = await row("Beside that namespace", "beside")
        metrics = await health.get("/metrics")
        for name in "muster_helm_runs_total", "muster_long_computation_seconds_total":
            require(total(metrics, name) > 0, f"{name} is 0, so the namespace was not busy")
        return [alone, beside]


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.fairness", description=__doc__)
    parser.add_argument("--clusters", type=int, default=1000, help="the fleet's size")
    size = parser.parse_args().clusters
    with temporary_rig(None) as rig:
        print(markdown([f"{size:,} clusters", "Median", f"Slowest of {SAMPLES}"], await measure(rig, size)))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
