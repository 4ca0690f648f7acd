"""Times the hub's start with works that share ten names, and with as many whose names all differ.

Run it with `python -m benchmarks.scale.restart`.
"""

import argparse
import statistics
import sys
import time
from contextlib import AsyncExitStack

import uvloop

from benchmarks.metrics import HealthPort
from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, peak_mebibytes, start_etcd, start_hub, temporary_rig
from benchmarks.table import markdown
from muster.api.builtin import NAMESPACES
from muster.api.meta import Object
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.install.hub_setup import install_hub
from muster.local.children import Child
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

WORKS_EACH, STARTS = 10, 3
_MANIFESTS = [config_map(f"part-{number}", "default", text="." * 880) for number in range(3)]


async def measure(rig: Rig, clusters: int, *, shared: bool) -> list[str]:
    async def fill(cluster: str) -> None:
        await rig.hub.create(NAMESPACES, NAMESPACES.body(cluster))
        for number in range(WORKS_EACH):
            name = f"work-{number}" if shared else f"work-{number}-{cluster}"
            await rig.hub.create(WORKS.seen_as(Object), work(name, cluster, _MANIFESTS))

    async with AsyncExitStack() as stack:
        plane = await start_hub(rig, stack, start_etcd(rig, stack), install_hub)
        await rig.load(fill, (f"cluster-{number:04}" for number in range(clusters)))
        health, times = HealthPort(), []
        command = [MUSTER, "hub", f"--kubeconfig={plane.kubeconfig}", "--no-leader-election", health.flag]
        stack.callback((process := Child("hub", command, rig.folder / "hub.log")).kill)
        for _ in range(STARTS):
            await rig.settle()
            began = time.monotonic()
            process.start()
            await eventually(health.is_idle, 1800, pause=0.25)
            times.append(time.monotonic() - began)
            process.kill()
        return [f"{statistics.median(times):.1f} s", f"{peak_mebibytes(plane.api_server):.0f} MiB"]


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.restart", description=__doc__)
    parser.add_argument("--clusters", type=int, default=2000, help=f"each has {WORKS_EACH} works")
    clusters, lines = parser.parse_args().clusters, []
    for title, shared in ("Ten names", True), ("All different", False):
        with temporary_rig(None) as rig:
            lines.append([title, *await measure(rig, clusters, shared=shared)])
    print(markdown([f"{clusters * WORKS_EACH:,} works", "Until the hub is idle", "API server's peak"], lines))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
