"""Loads one hub with a fleet, and measures it at rest, after its own restart and after its API server's."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks import application, hub_rows
from benchmarks.metrics import HealthPort, total
from benchmarks.programs import MUSTER
from benchmarks.rig import (
    Rig,
    cpu_seconds,
    peak_mebibytes,
    require,
    resident_mebibytes,
    start,
    start_etcd,
    start_hub,
)
from benchmarks.scale.agents import SimulatedAgent
from benchmarks.watching import watching
from muster.api import cluster as names
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS
from muster.api.builtin import LEASES, SELF_SUBJECT_REVIEWS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find, is_true
from muster.api.join_request import JOIN_REQUESTS
from muster.api.meta import Json, Object
from muster.api.placement import PLACEMENTS, SATISFIED
from muster.api.release import RELEASE_NAMESPACE, RELEASES, Release
from muster.api.replicaset import REPLICA_SETS
from muster.install.hub_setup import install_hub
from muster.local.children import Child
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import map_concurrently
from tests.support.fleet import connect_hub, write_kubeconfig
from tests.support.objects import config_map
from tests.support.waiting import Background, eventually

SMALL_RELEASES = 4  # Besides the large one.
SAMPLED_CLUSTERS, SAMPLED_ROUNDS = 100, 20
ADD_ON = "add-on"
CLUSTERS_PER_PLACEMENT = 10
# Every 300 to 450 s the API server checks its cache against etcd, which has the hub convert every add-on.
# A shorter rest would count that cost several times over, whenever it caught one.
REST_SECONDS = 300
PATIENCE_SECONDS = 1800
NAMESPACE = "scale"
STAGES = "--canary=1", "--waves=10%"
CHORES = {
    "passes": "muster_reconciles_total",
    "lists": "muster_watch_lists_total",
    "conversions": "muster_addon_conversions_total",
}


@dataclass
class Figures:
    peak_mebibytes: float
    rest_writes: float
    rest_cores: float
    start_cpu_seconds: float
    clusters_handled: float
    all_handled: float
    converged: float
    heartbeat_milliseconds: float
    staged_seconds: float
    server_mebibytes: float
    server_cores: float


class Fleet:
    def __init__(self, rig: Rig, size: int, tasks: Background, kubeconfig: Path) -> None:
        self._rig, self._hub, self._size, self._tasks = rig, rig.hub, size, tasks
        self._health, self._began = HealthPort(), time.monotonic()
        self.clusters: list[SimulatedAgent] = []
        self.process = Child(
            "muster-hub",
            [MUSTER, "hub", f"--kubeconfig={kubeconfig}", self._health.flag],
            rig.folder / "muster-hub.log",
        )

    async def load(self) -> None:
        user = (await self._hub.create(SELF_SUBJECT_REVIEWS, {})).json()["status"]["userInfo"]["username"]

        async def join(number: int) -> None:
            self.clusters.append(agent := SimulatedAgent(f"cluster-{number:04}"))
            await agent.join(self._hub, user, {"region": f"r{number % 10}"}, self._tasks)
            if (number + 1) % 500 == 0:
                self._say(f"{number + 1} clusters have joined")

        await eventually(lambda: self._hub.find(names.SETS, "global"))
        await map_concurrently(join, range(self._size), 32)
        await hub_rows.bind_global_set(self._rig, NAMESPACE)
        await self._hub.create(PLACEMENTS, PLACEMENTS.body("everywhere", NAMESPACE, spec={}))
        await self._rig.load(self._place, map(str, range(self._size // CLUSTERS_PER_PLACEMENT - 1)))
        strategy = {"type": "Placements", "placements": [{"namespace": NAMESPACE, "name": "everywhere"}]}
        async with watching(self._hub, ADDONS.seen_as(Object)) as installed:
            await self._hub.create(
                MANAGEMENT_ADDONS, MANAGEMENT_ADDONS.body(ADD_ON, spec={"installStrategy": strategy})
            )
            await installed.number(self._size)
        await self.release("large", application.manifests())
        for name in (f"small-{number}" for number in range(SMALL_RELEASES)):
            await self.release(
                name, [config_map(f"{name}-{part}", "default", text="." * 880) for part in range(3)]
            )

        async def has_joining_ended() -> bool:
            """The hub deletes a JoinRequest a minute after it has answered it."""
            return not await self._hub.list(JOIN_REQUESTS.seen_as(Object))

        await eventually(has_joining_ended, PATIENCE_SECONDS, 1)
        await self._quiet()
        require(all(agent.is_watching for agent in self.clusters), "an agent has lost a watch")
        self._say("loaded")

    async def release(self, name: str, manifests: list[Json], *flags: str) -> float:
        """The seconds until it is healthy on every cluster."""

        def is_healthy(release: Release) -> bool:
            return release.observed and (release.status.phase, release.status.counts.healthy) == (
                "Healthy",
                self._size,
            )

        began = time.monotonic()
        await application.apply(self._rig, name, manifests, "--no-wait", *flags)
        async with watching(self._hub, RELEASES, is_healthy, RELEASE_NAMESPACE, name) as healthy:
            await eventually(lambda: healthy.keys, PATIENCE_SECONDS)
        self._say(f"{name} is healthy after {time.monotonic() - began:.1f} s")
        return time.monotonic() - began

    async def heartbeat_cost(self, server: Child) -> float:
        """The API server's CPU seconds for one, from a burst by as many agents in a fleet of any size."""
        sample = self.clusters[:SAMPLED_CLUSTERS]
        await self._rig.load(lambda agent: agent.heartbeat.renew(), sample)  # This opens their connections.
        used, before = cpu_seconds(server), sum(agent.heartbeats for agent in self.clusters)
        for _ in range(SAMPLED_ROUNDS):
            await self._rig.load(lambda agent: agent.heartbeat.renew(), sample)
        ordinary = sum(agent.heartbeats for agent in self.clusters) - before
        return (cpu_seconds(server) - used) / (SAMPLED_ROUNDS * len(sample) + ordinary)

    async def rest(self, seconds: float) -> tuple[float, float]:
        """The hub's writes, and its share of a core."""
        before, writes = await self._health.get("/metrics"), await self._health.writes()
        used = cpu_seconds(self.process)
        await asyncio.sleep(seconds)
        used, after = cpu_seconds(self.process) - used, await self._health.get("/metrics")
        done = (f"{total(after, name) - total(before, name):.0f} {what}" for what, name in CHORES.items())
        self._say(f"at rest the hub made {', '.join(done)}")
        await self._require_alive()
        return await self._health.writes() - writes, used / seconds

    async def restart_hub(self) -> tuple[float, float, float]:
        """The seconds until clusters and leases are handled, and everything, and the CPU seconds for all of it."""
        self.process.kill()
        clusters_done, rest_done = await self._disturb("restart", self.clusters[-1].name)
        began = time.monotonic()
        self.process.start()
        await _until(clusters_done, lambda: self._health.is_idle("acceptance", "heartbeats"))
        clusters = time.monotonic() - began
        await _until(rest_done, self._health.is_idle)
        return clusters, time.monotonic() - began, cpu_seconds(self.process)

    async def kill_api_server(self, server: Child) -> float:
        """The seconds from the kill until changes are handled and every cluster heartbeats and watches again."""
        await self._quiet()
        began = time.monotonic()
        server.kill()
        before = {agent: agent.heartbeats for agent in self.clusters}
        server.start()
        await retry_until_ready(lambda: self._hub.request("GET", "/readyz"))
        self._say("the API server is back")
        await _until(*await self._disturb("kill", self.clusters[-2].name), self._health.is_idle)
        self._say("the hub has caught up")
        await eventually(
            lambda: all(x.heartbeats > before[x] and x.is_watching for x in self.clusters),
            PATIENCE_SECONDS,
            0.5,
        )
        elapsed = time.monotonic() - began
        await self._require_alive()
        return elapsed

    async def _disturb(self, name: str, victim: str) -> list[Callable[[], Awaitable[bool]]]:
        """Leaves work for every kind of controller. The checks are for clusters and leases, and for the rest."""
        hub, addon = self._hub, ADD_ON
        await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
        await hub.delete(LEASES, await hub.get(LEASES, names.LEASE_NAME, victim))
        await hub.delete(ADDONS, await hub.get(ADDONS, addon, victim))
        await self._place(name)
        template = {"workload": {"manifests": [config_map(name, "default")]}}
        spec = {"placementRefs": [{"name": f"placement-{name}"}], "manifestWorkTemplate": template}
        await hub.create(REPLICA_SETS, REPLICA_SETS.body(name, NAMESPACE, spec=spec))

        async def clusters_done() -> bool:
            lease = await hub.find(LEASES, names.LEASE_NAME, victim)
            return lease is not None and (await hub.get(CLUSTERS, name)).takes_work

        async def rest_done() -> bool:
            summary = (await hub.get(REPLICA_SETS, name, NAMESPACE)).status.summary
            return summary.total == hub_rows.CHOSEN and await hub.find(ADDONS, addon, victim) is not None

        return [clusters_done, rest_done]

    async def _place(self, suffix: str) -> None:
        region = {"labelSelector": {"matchLabels": {"region": f"r{sum(suffix.encode()) % 10}"}}}
        spec = {"numberOfClusters": hub_rows.CHOSEN, "predicates": [{"requiredClusterSelector": region}]}
        await self._hub.create(PLACEMENTS, PLACEMENTS.body(f"placement-{suffix}", NAMESPACE, spec=spec))

    async def _quiet(self) -> None:
        """Waits until the hub has gone 5 s without a write or a conversion.

        The API server reads each new add-on through the hub's webhook, minutes after the last write.
        """

        async def activity() -> float:
            return await self._health.writes() + await self._health.conversions()

        async with asyncio.timeout(PATIENCE_SECONDS):
            before = -1.0
            while before != (before := await activity()) or not await self._health.is_idle():
                await asyncio.sleep(5)
        placements = await self._hub.list(PLACEMENTS, NAMESPACE)
        require(
            all(is_true(x.status.conditions, SATISFIED) for x in placements), "a placement is unsatisfied"
        )

    async def _require_alive(self) -> None:
        """A cluster that the hub had declared dead would stay so, since these report their status only once."""
        simulated = {cluster.name for cluster in self.clusters}
        for cluster in await self._hub.list(CLUSTERS):
            available = find(cluster.status.conditions, names.AVAILABLE)
            require(
                cluster.name not in simulated or (available and available.status == "True"),
                f"{cluster.name} was declared dead",
            )

    def _say(self, what: str) -> None:
        print(f"{self._size} clusters, {time.monotonic() - self._began:.0f} s: {what}", file=sys.stderr)


async def measure(rig: Rig, size: int, rest_seconds: float = REST_SECONDS) -> Figures:
    tasks = Background()
    async with AsyncExitStack() as stack:
        plane = await start_hub(rig, stack, start_etcd(rig, stack), install_hub)
        stack.push_async_callback(tasks.stop_all)
        limited = write_kubeconfig(rig.folder / "muster-hub.kubeconfig", await connect_hub(plane))
        fleet = Fleet(rig, size, tasks, limited)
        start(fleet.process, stack)
        await fleet.load()
        server, used = plane.api_server, cpu_seconds(plane.api_server)
        writes, cores = await fleet.rest(rest_seconds)
        at_rest = resident_mebibytes([server]), (cpu_seconds(server) - used) / rest_seconds
        heartbeat = await fleet.heartbeat_cost(server) * 1000
        staged = await fleet.release("large", application.manifests("2"), *STAGES)
        peak = peak_mebibytes(fleet.process)
        clusters, everything, used = await fleet.restart_hub()
        figures = Figures(peak, writes, cores, used, clusters, everything, 0, heartbeat, staged, *at_rest)
        print(f"{size} clusters, before the kill: {figures}", file=sys.stderr)
        figures.converged = await fleet.kill_api_server(server)
        figures.peak_mebibytes = max(peak, peak_mebibytes(fleet.process))
        return figures


async def _until(*checks: Callable[[], Awaitable[bool]]) -> None:
    """Stops each round at the first check that fails, since asking takes CPU from what is being timed."""

    async def all_hold() -> bool:
        for check in checks:
            if not await check():
                return False
        return True

    await eventually(all_hold, PATIENCE_SECONDS, pause=0.25)
