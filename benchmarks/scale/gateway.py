"""Measures the gateway beside a direct connection, with a real agent, and then with a fleet of simulated tunnels.

Run it with `python -m benchmarks.scale.gateway`.
"""

import argparse
import asyncio
import base64
import random
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import msgspec
import uvloop

from benchmarks.programs import MUSTER, Muster
from benchmarks.rig import (
    CLUSTER,
    Rig,
    cores_used,
    hub_and_cluster,
    require,
    resident_mebibytes,
    start,
    temporary_rig,
)
from benchmarks.scale.clusters import approval
from benchmarks.table import markdown
from muster.admin.access.gateway import cluster_access
from muster.agent.gateway.connection import run_tunnel
from muster.api import cluster as names
from muster.api import gateway
from muster.api.builtin import CLUSTER_ROLE_BINDINGS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, merged
from muster.errors import MusterError
from muster.install.accounts import connect_gateway
from muster.kube.client import Client
from muster.kube.gateway import through_gateway
from muster.local.children import Child
from muster.local.controlplane import CertificateFolder
from muster.local.ports import free_port
from muster.pki.authority import issue
from muster.runtime.process import raise_file_limit
from muster.runtime.tasks import map_concurrently
from muster.tunnel.messages import Response
from muster.tunnel.streams import Stream
from tests.gateway.conftest import binding
from tests.support.fleet import write_kubeconfig
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import Background, reaches

GETS, LISTS, PODS_EACH = 1000, 7, 20
_ROWS = [
    {
        "cells": [name, "1/1", "Running"],
        "object": {
            "metadata": {"name": name, "namespace": "shop"},
            "spec": {"containers": [{"image": name}]},
        },
    }
    for name in (f"app-{number:02}" for number in range(PODS_EACH))
]
_TABLE = {
    "metadata": {},
    "columnDefinitions": [{"name": x} for x in ("Name", "Ready", "Status")],
    "rows": _ROWS,
}


async def median_seconds(clients: list[Client], path: str, encoding: str, times: int) -> list[float]:
    """The clients take turns. Each reads and unpacks the whole response."""
    samples: list[list[float]] = [[] for _ in clients]
    for _ in range(times):
        for client, own in zip(clients, samples, strict=True):
            began = time.perf_counter()
            await client.request("GET", path, headers=[("Accept-Encoding", encoding)])
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in samples]


async def compare(rig: Rig) -> list[list[str]]:
    generator = random.Random(1)
    texts = [base64.b64encode(generator.randbytes(24)).decode() for _ in range(1000)]
    await rig.cluster.create(CLUSTER_ROLE_BINDINGS, binding("cluster-admin", "muster:muster-admin"))
    await rig.load(
        lambda number: rig.cluster.create(
            CONFIG_MAPS,
            config_map(
                f"m{number}", "default", **{f"key-{i}": generator.choice(texts) * 3 for i in range(60)}
            ),
        ),
        range(3000),
    )
    await rig.settle()
    everything = CONFIG_MAPS.path(None, "default")
    size, lines = len(await rig.cluster.request("GET", everything)) / 2**20, []
    # The same user on both ways. The rig's own would skip RBAC and fairness.
    pair = issue(CertificateFolder(rig.folder / "pki/planes/cluster").authority, "muster:muster-admin")
    connection = replace(rig.cluster.transport.connection, certificate=pair.certificate, key=pair.key)
    async with cluster_access(rig.hub) as access, Client(connection) as same_user:
        clients = [same_user, access.client(CLUSTER)]
        direct, through = await median_seconds(clients, CONFIG_MAPS.path("m1", "default"), "gzip", GETS)
        lines.append(
            [
                "A GET",
                f"{direct * 1e3:.2f} ms",
                f"{through * 1e3:.2f} ms",
                f"{(through - direct) * 1e3:+.2f} ms",
            ]
        )
        for encoding, title in ("gzip", "compressed, as kubectl asks"), ("identity", "not compressed"):
            direct, through = await median_seconds(clients, everything, encoding, LISTS)
            rates = f"{size / direct:.0f} MiB/s", f"{size / through:.0f} MiB/s", f"{direct / through:.2f}"
            lines.append([f"A list of {size:.0f} MiB, {title}", *rates])
    return lines


async def simulate(rig: Rig, tasks: Background, numbers: range) -> None:
    """Each has its own certificate and TLS connection, and answers every request with its pods."""
    authority = CertificateFolder(rig.folder / "pki/planes/hub").authority
    address = (await rig.hub.get(gateway.PUBLISHED, gateway.NAME, names.HUB_NAMESPACE)).data
    answer = Response(200, [("Content-Type", "application/json")]).with_body(msgspec.json.encode(_TABLE))
    status = {
        "conditions": merged(
            [], *(condition(x, True, x, "Simulated") for x in (names.ACCEPTED, names.JOINED))
        )
    }

    async def serve(stream: Stream, _: bytes) -> None:
        await stream.write(answer, last=True)

    async def register(name: str) -> None:
        metadata = {"annotations": approval(name), "labels": {"simulated": "true"}}
        await rig.hub.create(CLUSTERS, CLUSTERS.body(name, "", metadata, spec={"hubAcceptsClient": True}))
        await rig.hub.patch(CLUSTERS, name, "", {"status": status}, "status")

    async def connect(name: str) -> None:
        pair, opened = issue(authority, approval(name)[names.AGENT_USER]), asyncio.Event()
        connection = replace(rig.hub.transport.connection, certificate=pair.certificate, key=pair.key)
        tasks.start(run_tunnel(through_gateway(connection, address), serve, opened.set))
        async with asyncio.timeout(60):
            await opened.wait()

    clusters = [f"cluster-{number:04}" for number in numbers]
    await rig.load(register, clusters)
    await rig.settle()
    await map_concurrently(connect, clusters)


async def find_seconds(rig: Rig, clusters: int) -> float:
    command = [
        MUSTER,
        "find",
        "pods",
        "--image=app-07",
        "--cluster-selector=simulated",
        f"--kubeconfig={rig.folder}/hub.kubeconfig",
    ]
    began = time.perf_counter()
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    require(
        done.returncode == 0 and len(done.stdout.splitlines()) == clusters + 1,
        f"find failed: {done.stderr[:300]}",
    )
    return time.perf_counter() - began


async def measure(rig: Rig, searched: int, tunnels: int) -> str:
    tasks = Background()
    async with hub_and_cluster(rig), AsyncExitStack() as stack:
        stack.push_async_callback(tasks.stop_all)
        await rig.settle()
        before = resident_mebibytes(rig.agent_processes)
        config = write_kubeconfig(rig.folder / "gateway.kubeconfig", await connect_gateway(rig.hub))
        flags = (
            f"--kubeconfig={config}",
            f"--listen-address=:{free_port()}",
            f"--audit-log={rig.folder}/audit.log",
        )
        process = start(Child("gateway", [MUSTER, "gateway", *flags], rig.folder / "gateway.log"), stack)
        await reaches(rig.hub, CLUSTERS, CLUSTER, "", gateway.TUNNEL_CONNECTED)
        idle = resident_mebibytes(rig.agent_processes)
        compared = await compare(rig)
        agent = f"{before:.1f}, {idle:.1f} and {resident_mebibytes(rig.agent_processes):.1f} MiB"
        rig.hub_processes.pop().kill()  # The simulated clusters need no namespaces.
        await simulate(rig, tasks, range(searched))
        seconds = statistics.median([await find_seconds(rig, searched) for _ in range(3)])
        await simulate(rig, tasks, range(searched, tunnels))
        cores = await cores_used([process], 25)  # Every tunnel has had a ping by then.
        alone = [
            ["The agent's memory without a tunnel, with one, and after the rows above", agent],
            [f"`muster find` over {searched:,} clusters", f"{seconds:.1f} s"],
            [
                f"The gateway with {tunnels:,} idle tunnels",
                f"{resident_mebibytes([process]):.0f} MiB, {cores:.0%} of a core",
            ],
        ]
    return "\n\n".join(
        [
            markdown(["Row", "Direct", "Through the gateway", "Difference"], compared),
            markdown(["Row", "Result"], alone),
        ]
    )


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale.gateway", description=__doc__)
    parser.add_argument("--searched", type=int, default=1000, help="the clusters that `find` asks")
    parser.add_argument("--tunnels", type=int, default=5000, help="the idle tunnels")
    options = parser.parse_args()
    raise_file_limit()
    with temporary_rig(Muster()) as rig:
        print(await measure(rig, options.searched, options.tunnels))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
