"""Ships two charts to a fleet of equal simulated clusters, and compares the cost of rendering with bare helm's.

Run it with `python -m benchmarks.scale.charts`. One chart is the same everywhere. The other makes a password for each
cluster, unless `lookup` finds one.
"""

import argparse
import asyncio
import itertools
import resource
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from benchmarks.metrics import HealthPort, total
from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, cpu_seconds, require, start, start_etcd, start_hub, temporary_rig
from benchmarks.scale.release import WAIT_SECONDS, Reporter, join
from benchmarks.table import markdown
from benchmarks.watching import watching
from muster.agent.queries.facts import packed_facts
from muster.agent.work.executor import ExecutorChecker, with_executor_of
from muster.api.builtin import LEASES
from muster.api.cluster import LEASE_NAME
from muster.api.conditions import is_true
from muster.api.placement import PLACEMENTS, SATISFIED
from muster.api.query import QUERIES, QueryStatus, answers_annotation
from muster.api.release import RELEASE_NAMESPACE, RELEASES, Release
from muster.api.times import timestamp
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.local.children import Child
from muster.manifests.compare import digest
from muster.runtime.cache import Cache
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.sources import tools
from tests.support.fleet import connect_hub, write_kubeconfig
from tests.support.waiting import Background, eventually

CHART = Path(__file__).with_name("chart")
PROBE_SECONDS = 2


class Answerer(Controller):
    """Stands in for every cluster's agent. The hub's API server plays each cluster, and is read once."""

    name = "answerer"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._queries = self.watch(hub.informers.of(QUERIES))
        self._answers: dict[str, bytes] = {}

    async def reconcile(self, key: str) -> None:
        query = self._queries.get(key)
        if query is None or query.status.finished or (question := query.spec.facts) is None:
            return
        if (same := digest(question)) not in self._answers:
            executor = ExecutorChecker(self._queries.client, with_executor_of((), ""), Cache())
            self._answers[same] = await packed_facts(self._queries.client, question, executor)
        status = QueryStatus("Answered", facts=self._answers[same])
        await self._queries.update(query, {"status": status}, "status")


async def announce_agent(hub: Client, cluster: str) -> None:
    now = timestamp(micro=True)
    patch = {"metadata": {"annotations": answers_annotation(now)}, "spec": {"renewTime": now}}
    await eventually(lambda: hub.patch(LEASES, LEASE_NAME, cluster, patch))


async def time_placements(hub: Client, prefix: str, seconds: list[float]) -> None:
    """Keeps adding how long the hub takes to decide a new Placement."""
    async with watching(hub, PLACEMENTS, lambda x: is_true(x.status.conditions, SATISFIED)) as decided:
        for number in itertools.count():
            began, body = time.monotonic(), PLACEMENTS.body(f"{prefix}-{number}", RELEASE_NAMESPACE)
            placement = await hub.create(PLACEMENTS, body | {"spec": {"numberOfClusters": 10}})
            await eventually(lambda key=placement.key: key in decided.keys, WAIT_SECONDS)
            seconds.append(time.monotonic() - began)
            await asyncio.sleep(PROBE_SECONDS)


def bare_helm_seconds(chart: Path, settings: list[str], count: int) -> float:
    """The CPU time of that many runs of `helm template`."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    command, before = [str(tools.pinned("helm")), "template", "app", str(chart), *settings], used()
    for _ in range(count):
        subprocess.run(command, check=True, capture_output=True)
    return used() - before


async def measure(rig: Rig, size: int, chart: Path, cases: dict[str, list[str]]) -> list[list[str]]:
    names, tasks, health = [f"cluster-{number:04}" for number in range(size)], Background(), HealthPort()
    async with AsyncExitStack() as stack:
        plane = await start_hub(rig, stack, start_etcd(rig, stack), install_hub)
        stack.push_async_callback(tasks.stop_all)
        kubeconfig = write_kubeconfig(rig.folder / "muster-hub.kubeconfig", await connect_hub(plane))
        command = [str(MUSTER), "hub", f"--kubeconfig={kubeconfig}", health.flag]
        process = start(Child("hub", command, rig.folder / "hub.log"), stack)
        await join(rig.hub, names)
        await map_concurrently(lambda name: announce_agent(rig.hub, name), names)
        manager = Manager(rig.hub)
        tasks.start(manager.run([Reporter(manager, ""), Answerer(manager)]))

        async def runs() -> float:
            return total(await health.get("/metrics"), "muster_helm_runs_total")

        async def ship(name: str, settings: list[str]) -> list[str]:
            def is_healthy(release: Release) -> bool:
                return release.name == name and release.status.counts.healthy == size

            await eventually(health.is_idle, WAIT_SECONDS, pause=1)
            waits: list[float] = []
            began, earlier_runs, used = time.monotonic(), await runs(), cpu_seconds(process, children=True)
            probe = tasks.start(time_placements(rig.hub, name, waits))
            apply = [str(MUSTER), "apply", name, f"--chart={chart}", f"--namespace={name}", *settings]
            apply += ["--no-wait", f"--kubeconfig={plane.kubeconfig}"]
            await asyncio.to_thread(subprocess.run, apply, check=True, stdout=subprocess.DEVNULL)
            async with watching(rig.hub, RELEASES, is_healthy) as ended:
                await eventually(lambda: ended.keys, WAIT_SECONDS)
            elapsed, used = time.monotonic() - began, cpu_seconds(process, children=True) - used
            await tasks.stop(probe)
            works = [work for work in await rig.hub.list(WORKS) if work.name == name]
            require(len(works) == size, f"{len(works)} clusters have the release")
            bare = await asyncio.to_thread(bare_helm_seconds, chart, settings, size)
            return [
                f"{await runs() - earlier_runs:,.0f}",
                f"{len({digest(work.spec.workload) for work in works}):,}",
                f"{elapsed:.0f} s",
                f"{used:.0f} s",
                f"{bare:.0f} s",
                f"{used / bare:.2f}",
                f"{max(waits):.1f} s",
            ]

        return [[name, *await ship(name, settings)] for name, settings in cases.items()]


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.charts", description=__doc__)
    parser.add_argument("--clusters", type=int, default=1000, help="the fleet's size")
    parser.add_argument("--chart", type=Path, default=CHART, help="another chart that makes a password")
    parser.add_argument("--fixed", default="password=fixed", help="the --set that gives it one instead")
    options = parser.parse_args()
    with temporary_rig(None) as rig:
        cases = {"equal": [f"--set={options.fixed}"], "passwords": []}
        lines = await measure(rig, options.clusters, options.chart, cases)
    titles = ["Runs of helm", "Different works", "Time", "CPU", "Bare helm", "Ratio", "Slowest Placement"]
    print(markdown([f"{options.clusters:,} clusters", *titles], lines))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
