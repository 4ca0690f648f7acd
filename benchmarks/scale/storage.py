"""Measures what a large application costs the hub for each cluster, with a real agent, and what admission costs.

Run it with `python -m benchmarks.scale.storage`.
"""

import sys
from collections import Counter
from typing import Any

import msgspec
import uvloop

from benchmarks import application
from benchmarks.programs import Muster
from benchmarks.rig import CLUSTER, Rig, cpu_seconds, hub_and_cluster, require, temporary_rig
from benchmarks.table import markdown
from muster.api import builtin
from muster.api.cluster import CLAIMS, CLUSTERS, NODELESS_CLAIM
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.content import PIECES
from muster.api.kept import KEPT
from muster.api.meta import Document, Json, Object
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.api.work import MAX_WORK_BYTES, WORK_FINALIZER, WORKS
from muster.errors import MusterError
from muster.install import admission
from muster.runtime.informer import Informer
from muster.works.split import split
from tests.support.objects import config_map, read, work
from tests.support.waiting import Background, eventually, unique

EACH, ONCE, PIECE = "each", "once", "piece"
# For each kind that a release writes: its namespace, and whether every cluster has its own.
KINDS: list[tuple[Any, str, str]] = [
    *((kind, CLUSTER, EACH) for kind in (WORKS, CLUSTER_RELEASES, KEPT, builtin.EVENTS)),
    *((kind, RELEASE_NAMESPACE, ONCE) for kind in (RELEASES, builtin.SECRETS)),
    (PIECES, "", PIECE),
]
WORKS_TIMED = 15


async def bytes_per_cluster(rig: Rig, tasks: Background) -> list[list[str]]:
    """A watch sees every version that etcd stores, and for a custom resource the same JSON."""
    await rig.cluster.create(CLAIMS, CLAIMS.body(NODELESS_CLAIM, spec={"value": "true"}))

    async def is_nodeless() -> bool:
        return any(
            x.name == NODELESS_CLAIM for x in (await rig.hub.get(CLUSTERS, CLUSTER)).status.cluster_claims
        )

    await eventually(is_nodeless)
    written, caches = Counter[str](), []
    for kind, namespace, scope in KINDS:
        caches.append((cache := Informer(rig.hub, kind.seen_as(Document), namespace), scope))
        tasks.start(cache.run())
        await cache.synced.wait()
        cache.listen(lambda _, new, scope=scope: written.update({scope: len(new.text) if new else 0}))

    async def release(version: str) -> Counter[str]:
        written.clear()
        await application.apply(rig, "large", application.manifests(version), "--wait-healthy")
        await rig.settle()
        require(written[EACH], "no work was written")
        return written.copy()

    first = await release("1")
    stored = Counter[str]()
    for cache, scope in caches:
        stored[scope] += sum(len(obj.text) for obj in cache)
    change = await release("2")
    await release("$(cluster.name)-1")
    own = await release("$(cluster.name)-2")
    rows = {
        "Stored": (stored[EACH], stored[ONCE] + stored[PIECE]),
        "Written by the first release": (first[EACH], first[ONCE] + first[PIECE]),
        "Written by a change of one byte": (change[EACH], change[ONCE] + change[PIECE]),
        "The same, in an object that differs on every cluster": (own[EACH] + own[PIECE], own[ONCE]),
    }
    return [[title, *(f"{size / 1000:.1f} KB" for size in sizes)] for title, sizes in rows.items()]


async def admission_cost(rig: Rig) -> list[list[str]]:
    """The API server's CPU for creating a work and adding its finalizer. It ends with the policies off."""
    server = next(child for child in rig.servers if child.name == "hub-apiserver")
    plain = max(split(application.manifests(), {}).values(), key=lambda part: len(msgspec.json.encode(part)))
    stored = (await rig.hub.get(WORKS.seen_as(Document), "large", CLUSTER)).json()["spec"]["workload"][
        "manifests"
    ]
    for process in *rig.hub_processes, *rig.agent_processes:
        process.kill()
    rig.hub_processes, rig.agent_processes = [], []

    async def seconds(manifests: list[Json], times: int) -> str:
        await rig.settle()
        before = cpu_seconds(server)
        for _ in range(times):
            made = await rig.hub.create(WORKS.seen_as(Object), work(unique("work"), "default", manifests))
            await rig.hub.update(WORKS.seen_as(Object), made, {"metadata": {"finalizers": [WORK_FINALIZER]}})
        return f"{(cpu_seconds(server) - before) / times * 1000:.0f} ms"

    async def row(title: str) -> list[str]:
        return [title, await seconds(plain, WORKS_TIMED), await seconds(stored, WORKS_TIMED * 20)]

    lines = [await row("With the admission policies")]
    policy = await read(rig.hub, builtin.ADMISSION_POLICIES, "muster-manifestworks")
    others = [
        check for check in policy["spec"]["validations"] if str(MAX_WORK_BYTES) not in check["expression"]
    ]
    await rig.hub.patch(
        builtin.ADMISSION_POLICIES, "muster-manifestworks", "", {"spec": {"validations": others}}
    )
    too_large = work("large", "default", [config_map("large", "default", text="." * MAX_WORK_BYTES)])
    await eventually(lambda: rig.hub.create(WORKS, too_large, dryRun="All"))
    lines.append(await row("Without their check of the size"))
    for each in admission.policies():
        await rig.hub.request("DELETE", builtin.ADMISSION_POLICY_BINDINGS.path(each.name))
    await eventually(lambda: rig.hub.create(WORKS, WORKS.body("empty", "default", spec={}), dryRun="All"))
    return [*lines, await row("Without them")]


async def run() -> None:
    tasks = Background()
    with temporary_rig(Muster()) as rig:
        async with hub_and_cluster(rig):
            try:
                print(
                    markdown(["On the hub", "For each cluster", "Once"], await bytes_per_cluster(rig, tasks))
                )
            finally:
                await tasks.stop_all()
            headings = ["API server's CPU for a work", "Largest plain part", "With stored content"]
            print("\n" + markdown(headings, await admission_cost(rig)))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
