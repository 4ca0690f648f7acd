"""Measures how fast a webhook's commit reaches a cluster, and what 1,000 releases from one repository cost.

Run it with `python -m benchmarks.scale.sources`. The hub and the agent are processes, and git serves over loopback.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack

import aiohttp
import uvloop

from benchmarks.metrics import HealthPort
from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, cpu_seconds, require, start, start_etcd, start_hub, temporary_rig
from benchmarks.scale.release import WAIT_SECONDS
from benchmarks.table import markdown
from benchmarks.watching import watching
from muster.admin.membership import acceptance, tokens
from muster.api.builtin import SECRETS
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.meta import Document, Object
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.api.source import SOURCES
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.install.cluster_setup import install_cluster
from muster.install.hub_setup import install_hub
from muster.install.objects import CONFIG_MAPS
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.files import write_private
from muster.local.ports import free_port
from tests.support.fleet import connect_hub, write_kubeconfig
from tests.support.git import GitServer
from tests.support.objects import config_map
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import eventually

TOKEN, COMMITS, POLLS = "benchmark", 10, 5


def application(number: int, version: int) -> dict:
    return {f"apps/{number}/app.yaml": config_map(f"app-{number}", "default", version=str(version))}


def definition(number: int) -> dict:
    spec = {"source": {"name": "fleet", "path": f"apps/{number}"}}
    return {f"fleet/{number}.yaml": RELEASES.body(f"app-{number}", spec=spec)}


async def measure(rig: Rig, sizes: list[int]) -> list[list[str]]:
    health, port, hook = HealthPort(), free_port(), "/hooks/muster/fleet"
    async with AsyncExitStack() as stack:
        etcd = start_etcd(rig, stack)
        plane = await start_hub(rig, stack, etcd, install_hub)
        edge = await start_plane(etcd, "edge", lambda client: install_cluster(client, AGENT_NAMESPACE))
        stack.callback(stop_plane, edge)
        hub, cluster = rig.hub, await stack.enter_async_context(Client(edge.connection))
        kubeconfig = write_kubeconfig(rig.folder / "muster-hub.kubeconfig", await connect_hub(plane))
        command = [str(MUSTER), "hub", f"--kubeconfig={kubeconfig}", f"--receiver-address=127.0.0.1:{port}"]
        process = start(Child("hub", [*command, health.flag], rig.folder / "hub.log"), stack)
        bootstrap = write_private(rig.folder / "bootstrap", (await tokens.bootstrap_kubeconfig(hub, 3600))[0])
        command = [str(MUSTER), "agent", "--cluster-name=edge", f"--kubeconfig={edge.kubeconfig}"]
        start(
            Child("agent", [*command, f"--bootstrap-kubeconfig={bootstrap}"], rig.folder / "agent.log"), stack
        )
        await acceptance.get_cluster(hub, "edge", 60)
        await acceptance.accept(hub, "edge")
        server = stack.enter_context(GitServer(rig.folder / "git"))
        repo, session = (
            server.repo(),
            await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}")),
        )
        await hub.create(SECRETS, SECRETS.body("hook", RELEASE_NAMESPACE, stringData={"token": TOKEN}))
        spec = {"url": repo.url, "interval": "1h", "webhookSecret": "hook", "sync": {"path": "fleet"}}
        await hub.create(SOURCES, SOURCES.body("fleet", RELEASE_NAMESPACE, spec=spec))

        async def send_webhook() -> None:
            async with session.post(hook, headers={"X-Gitlab-Token": TOKEN}) as response:
                require(response.status == 202, f"the webhook got {response.status}")

        async def settle(size: int) -> None:
            def is_healthy(release) -> bool:
                return release.observed and release.status.phase == "Healthy"

            async with watching(hub, RELEASES, is_healthy) as healthy:
                await eventually(lambda: len(healthy.keys) == size, WAIT_SECONDS)
            await eventually(health.is_idle, WAIT_SECONDS, pause=1)

        async def versions() -> dict[tuple[str, str], str]:
            kinds = RELEASES, WORKS, SECRETS, SOURCES
            return {
                (x.kind, obj.key): obj.metadata.resource_version
                for x in kinds
                for obj in await hub.list(x.seen_as(Object))
            }

        async def ship(version: int) -> float:
            def has_it(obj: Document) -> bool:
                return obj.name == "app-0" and obj.json()["data"]["version"] == str(version)

            await asyncio.to_thread(repo.commit, application(0, version))
            await eventually(health.is_idle, WAIT_SECONDS, pause=0.5)
            began = time.monotonic()
            await send_webhook()

            async def has_arrived() -> bool:
                return has_it(await cluster.get(CONFIG_MAPS.seen_as(Document), "app-0", "default"))

            await eventually(has_arrived, WAIT_SECONDS, pause=0.02)
            return time.monotonic() - began

        async def set_interval(interval: str, size: int) -> None:
            written = await hub.patch(SOURCES, "fleet", RELEASE_NAMESPACE, {"spec": {"interval": interval}})

            async def is_observed() -> bool:
                source = await hub.get(SOURCES, "fleet", RELEASE_NAMESPACE)
                return source.status.observed_generation == written.metadata.generation

            await eventually(is_observed, WAIT_SECONDS)
            await settle(size)

        async def column(size: int) -> list[str]:
            files = {
                path: body for n in range(size) for path, body in (application(n, 0) | definition(n)).items()
            }
            await asyncio.to_thread(repo.commit, files)
            began = time.monotonic()
            await send_webhook()
            await settle(size)
            first, before, fetches = time.monotonic() - began, await versions(), server.fetches
            seconds = [await ship(version) for version in range(1, COMMITS + 1)]
            await settle(size)
            after, fetches = await versions(), server.fetches - fetches
            touched = {
                key
                for (kind, key), version in before.items()
                if kind == RELEASES.kind and after[kind, key] != version
            }
            await set_interval("5s", size)
            before, requests, used = (
                await versions(),
                len(server.authorizations),
                cpu_seconds(process, children=True),
            )
            # Each poll is two requests.
            await eventually(lambda: len(server.authorizations) >= requests + 2 * POLLS, WAIT_SECONDS)
            used, after = cpu_seconds(process, children=True) - used, await versions()
            await set_interval("1h", size)
            return [
                f"{first:.0f} s",
                f"{statistics.median(seconds):.2f} s",
                f"{max(seconds):.2f} s",
                f"{fetches / COMMITS:g}",
                str(len(touched)),
                str(len(after.items() ^ before.items())),
                f"{used / POLLS:.2f} s",
            ]

        return [await column(size) for size in sizes]


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.sources", description=__doc__)
    parser.add_argument("--releases", type=int, nargs="+", default=[10, 1000], help="the sizes, rising")
    sizes = parser.parse_args().releases
    with temporary_rig(None) as rig:
        columns = await measure(rig, sizes)
    titles = [
        "First sync, until all are healthy",
        "From a webhook to the object, median",
        f"The slowest of {COMMITS}",
        "Fetches for each commit",
        "Releases that those commits wrote to",
        "Objects that unchanged polls wrote to",
        "The hub's CPU time for such a poll",
    ]
    print(
        markdown(
            ["", *(f"{size:,} releases" for size in sizes)],
            list(map(list, zip(titles, *columns, strict=True))),
        )
    )


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
