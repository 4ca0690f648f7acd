"""Measures the dashboard in Chromium, on a real API server with many clusters and works and no controllers."""

import argparse
import asyncio
import itertools
import sys
import time
from contextlib import AsyncExitStack

from playwright.async_api import Page, async_playwright, expect

from benchmarks.rig import (
    Rig,
    cores_used,
    resident_mebibytes,
    start,
    start_etcd,
    start_hub,
    temporary_rig,
)
from benchmarks.table import markdown
from muster.api import cluster as names
from muster.api.builtin import NAMESPACES
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS
from muster.api.conditions import condition, merged
from muster.api.placement import PLACEMENTS
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.local.children import Child
from muster.runtime.tasks import race
from tests.support.browser import chromium
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

WORKS_PER_CLUSTER = 10
CHANGES_A_SECOND = 20
BUSY_SECONDS = 10
TIMEOUT_MS = 600_000


def cluster_name(number: int) -> str:
    return f"cluster-{number:04}"


async def populate(rig: Rig, clusters: int, works: int) -> None:
    hub, resources = rig.hub, {"cpu": "64", "memory": "256Gi"}

    async def add_cluster(number: int) -> None:
        name, labels = cluster_name(number), {"region": f"region-{number % 10}", "env": "prod"}
        await hub.create(
            CLUSTERS, CLUSTERS.body(name, "", {"labels": labels}, spec={"hubAcceptsClient": True})
        )
        states = {names.ACCEPTED: True, names.JOINED: True, names.AVAILABLE: number % 97 != 96 or None}
        conditions = merged(
            [], *(condition(kind, holds, "Simulated", "Simulated") for kind, holds in states.items())
        )
        status = {"conditions": conditions, "allocatable": resources, "capacity": resources}
        await hub.patch(CLUSTERS, name, "", {"status": status}, "status")
        if indexes := range(min(WORKS_PER_CLUSTER, works - number * WORKS_PER_CLUSTER)):
            await hub.create(NAMESPACES, NAMESPACES.body(name))
        for index in indexes:
            await hub.create(
                WORKS, work(f"work-{index}", name, [config_map("a", "default", text="." * 2800)])
            )
            applied = merged([], condition("Applied", True, "Simulated", "Simulated", 1))
            await hub.patch(WORKS, f"work-{index}", name, {"status": {"conditions": applied}}, "status")

    await rig.load(add_cluster, range(clusters))
    everyone = {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}
    await hub.create(SETS, SETS.body("all", spec=everyone))
    await hub.create(SET_BINDINGS, SET_BINDINGS.body("all", "default", spec={"clusterSet": "all"}))
    await hub.create(PLACEMENTS, PLACEMENTS.body("ten", "default", spec={"numberOfClusters": 10}))


async def keep_changing(rig: Rig, clusters: int) -> None:
    began = time.monotonic()
    for turn in itertools.count():
        await rig.hub.patch(
            CLUSTERS, cluster_name(turn % clusters), "", {"metadata": {"labels": {"busy": str(turn)}}}
        )
        await asyncio.sleep(began + turn / CHANGES_A_SECOND - time.monotonic())


async def measure(rig: Rig, stack: AsyncExitStack, page: Page, clusters: int, works: int) -> list[list[str]]:
    async def until(title: str, text: str, began: float) -> None:
        await page.wait_for_function("x => document.querySelector('main').textContent.includes(x)", arg=text)
        lines.append([title, f"{time.perf_counter() - began:.2f} s"])

    plane = await start_hub(rig, stack, start_etcd(rig, stack))
    await populate(rig, clusters, works)
    await rig.settle()
    lines: list[list[str]] = []
    file, last, began = rig.folder / "address", cluster_name(clusters - 1), time.perf_counter()
    command = ["-m", "muster", "dashboard", f"--kubeconfig={plane.kubeconfig}", f"--address-file={file}"]
    server = start(Child("dashboard", [sys.executable, *command], rig.folder / "dashboard.log"), stack)
    await eventually(file.exists)
    address = file.read_text().strip()
    await page.goto(address)
    await until("Start, until the overview has every cluster", f"of {clusters:,} available", began)
    await until("Start, until it has every work", f"of {works:,} OK", began)
    for title, at, text in (
        ("Open the clusters", "clusters", f"All {clusters:,}"),
        ("Open the works", "works", "Part of"),
        ("Explain a placement", "placements/default/ten", "outranked"),
        ("Search the clusters", f"clusters?q={last}", "All 1"),
    ):
        await page.wait_for_timeout(500)
        began = time.perf_counter()
        await page.goto(f"{address}#/{at}")
        await until(title, text, began)
    await page.wait_for_timeout(1000)
    began = time.perf_counter()
    await rig.hub.patch(CLUSTERS, last, "", {"metadata": {"labels": {"changed": "yes"}}})
    await until("A change, until it shows", "changed=yes", began)
    await page.goto(f"{address}#/")
    await expect(page.locator("h1")).to_have_text("Overview")
    resting = await cores_used([server], BUSY_SECONDS)
    busy = await race(cores_used([server], BUSY_SECONDS), keep_changing(rig, clusters))
    return [
        *lines,
        ["CPU at rest, with the overview open", f"{resting:.1%}"],
        [f"CPU at {CHANGES_A_SECOND} changes a second", f"{busy:.1%}"],
        ["Resident memory", f"{resident_mebibytes([server]):.0f} MiB"],
    ]


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--clusters", type=int, default=5000)
    parser.add_argument(
        "--works", type=int, default=50_000, help=f"{WORKS_PER_CLUSTER} for each cluster at most"
    )
    options = parser.parse_args()
    if options.clusters <= 10 or not 0 < options.works <= options.clusters * WORKS_PER_CLUSTER:
        parser.error(f"it needs over 10 clusters, and from 1 to {WORKS_PER_CLUSTER} times as many works")
    browser = chromium()
    with temporary_rig(None) as rig:
        async with async_playwright() as playwright, AsyncExitStack() as stack:
            page = await (await playwright.chromium.launch(**browser)).new_page()
            page.set_default_timeout(TIMEOUT_MS)
            lines = await measure(rig, stack, page, options.clusters, options.works)
    print(markdown([f"{options.clusters:,} clusters, {options.works:,} works", "Dashboard"], lines))


if __name__ == "__main__":
    try:
        asyncio.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
