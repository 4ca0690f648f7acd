"""Rolls one release out to a fleet of simulated clusters and back, and measures what the hub keeps for it.

Run it with `python -m benchmarks.scale.release`. The clusters report each work healthy at once, and apply nothing.
"""

import argparse
import sys
import time
from contextlib import AsyncExitStack

import uvloop

from benchmarks.programs import MUSTER
from benchmarks.rig import (
    Rig,
    peak_mebibytes,
    require,
    resident_mebibytes,
    start,
    start_etcd,
    start_hub,
    temporary_rig,
)
from benchmarks.scale.clusters import SimulatedCluster, approval
from benchmarks.table import markdown
from benchmarks.watching import watching
from muster.api import work as api
from muster.api.cluster import CLUSTERS, SETS
from muster.api.conditions import condition, merged
from muster.api.meta import Document
from muster.api.reasons import work as reasons
from muster.api.release import RELEASE_NAMESPACE, RELEASES, Release
from muster.api.work import WORK_SUMMARIES
from muster.errors import MusterError
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.local.children import Child
from muster.releases.stamps import STAMP, last_stamp
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.works.reports import current_conditions
from tests.support.fleet import connect_hub, write_kubeconfig
from tests.support.objects import config_map
from tests.support.waiting import Background, eventually

WAIT_SECONDS = 1800
NAME = "app"


class Reporter(Controller):
    """Stands in for every cluster's agent. Revision 2 fails on one cluster."""

    name = "reporter"

    def __init__(self, hub: Manager, failing: str) -> None:
        super().__init__()
        self._failing = failing
        self.works = self.watch(hub.informers.of(WORK_SUMMARIES))

    async def reconcile(self, key: str) -> None:
        work = self.works.get(key)
        if work is None or api.APPLIED in current_conditions(work) or not (stamp := last_stamp(work)):
            return
        failed, generation = (
            (work.metadata.namespace, stamp.revision) == (self._failing, 2),
            work.metadata.generation,
        )
        reported = merged(
            [],
            condition(api.APPLIED, True, reasons.WORK_APPLIED, "", generation),
            condition(
                api.PROGRESSING, failed, reasons.DEGRADED if failed else reasons.HEALTHY, "", generation
            ),
        )
        await self.works.update(work, {"status": {"conditions": reported}}, "status")


async def join(hub: Client, names: list[str]) -> None:
    async def join_one(name: str) -> None:
        spec = {"hubAcceptsClient": True, "leaseDurationSeconds": 3600}  # They send no heartbeats.
        await hub.create(CLUSTERS, CLUSTERS.body(name, "", {"annotations": approval(name)}, spec=spec))
        await eventually(lambda: name in accepted.keys, WAIT_SECONDS)
        await SimulatedCluster(hub, name).report_in()

    await eventually(lambda: hub.find(SETS, "global"))
    async with watching(hub, CLUSTERS, lambda cluster: cluster.takes_work) as accepted:
        await map_concurrently(join_one, names, 16)


async def ship(hub: Client, version: str, phase: str, size: int) -> float:
    """The seconds until the release is in this phase and all its clusters are healthy."""
    began, spec = time.monotonic(), {"manifests": [config_map(NAME, "default", version=version)]}
    await hub.apply(RELEASES, RELEASES.body(NAME, RELEASE_NAMESPACE, spec=spec))

    def has_ended(release: Release) -> bool:
        return release.observed and (release.status.phase, release.status.counts.healthy) == (phase, size)

    async with watching(hub, RELEASES, has_ended) as ended:
        await eventually(lambda: ended.keys, WAIT_SECONDS)
    return time.monotonic() - began


async def measure(rig: Rig, size: int) -> dict[str, str]:
    names, tasks = [f"cluster-{number:04}" for number in range(size)], Background()
    async with AsyncExitStack() as stack:
        plane = await start_hub(rig, stack, start_etcd(rig, stack), install_hub)
        stack.push_async_callback(tasks.stop_all)
        kubeconfig = write_kubeconfig(rig.folder / "muster-hub.kubeconfig", await connect_hub(plane))
        process = start(
            Child("hub", [MUSTER, "hub", f"--kubeconfig={kubeconfig}"], rig.folder / "hub.log"), stack
        )
        await join(rig.hub, names)
        before, manager = resident_mebibytes([process]), Manager(rig.hub)
        reporter = Reporter(manager, names[-1])
        tasks.start(manager.run([reporter]))
        rollout = await ship(rig.hub, "1", "Healthy", size)
        growth = peak_mebibytes(process) - before
        process.kill()  # The last good revisions must come from the API server.
        process.start()
        rollback = await ship(rig.hub, "2", "RolledBack", size)
        works = await rig.hub.list(WORK_SUMMARIES)
        stamps = list(filter(None, map(last_stamp, works)))
        require(
            [(x.revision, x.good) for x in stamps] == [(1, (1,))] * size,
            "a cluster is not back at revision 1",
        )
        stored = await rig.hub.get(RELEASES.seen_as(Document), NAME, RELEASE_NAMESPACE)
        return {
            "Rollout to all clusters": f"{rollout:.0f} s",
            "Hub restart, a revision that fails on the last cluster, and its rollback": f"{rollback:.0f} s",
            "Growth of the hub's memory in the rollout": f"{growth:.0f} MiB",
            "Size of the Release": f"{len(bytes(stored.text)) / 1024:.0f} KiB",
            "Stamp on each cluster's work": f"{max(len(x.metadata.annotations[STAMP]) for x in works)} bytes",
        }


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.release", description=__doc__)
    parser.add_argument("--clusters", type=int, nargs="+", default=[500, 5000], help="the fleets' sizes")
    sizes, results = parser.parse_args().clusters, []
    for size in sizes:
        with temporary_rig(None) as rig:
            results.append(await measure(rig, size))
            print(f"{size} clusters: {results[-1]}", file=sys.stderr)
    lines = [[title, *(result[title] for result in results)] for title in results[0]]
    print(markdown(["One release", *(f"{size:,} clusters" for size in sizes)], lines))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
