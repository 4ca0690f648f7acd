"""Delivers an application straight as ManifestWorks, and takes it back: for a hub with no release controller."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from muster.admin.releases.bundle import Bundle
from muster.admin.releases.direct_watch import Progress
from muster.api.cluster import AVAILABLE, ManagedCluster
from muster.api.conditions import find
from muster.api.meta import Document, Json, Object
from muster.api.times import timestamp
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.manifests.identity import Identity, identity
from muster.runtime.tasks import gather_all, race
from muster.works import split
from muster.works.layout import APP_LABEL, part_number, work_name

RETRY = "fleet.muster.dev/retried-at"
ATTEMPTS = 5
_WHOLE, _HEADS = WORKS.seen_as(Document), WORKS.seen_as(Object)

# Hears of each cluster as it ends: its name, and the failure if there was one.
Report = Callable[[str, MusterError | None], None]


async def holders(hub: Client, app: str) -> dict[str, list[Object]]:
    """The application's works, by cluster."""
    found: dict[str, list[Object]] = {}
    for work in await hub.list(_HEADS, labels=f"{APP_LABEL}={app}"):
        if part_number(app, work.name):
            found.setdefault(work.metadata.namespace, []).append(work)
    return found


async def deliver(
    hub: Client,
    bundle: Bundle,
    clusters: Sequence[ManagedCluster],
    report: Report,
    *,
    timeout: float,
    wait: bool = True,
) -> None:
    """One cluster's failure stops no other. Even without `wait`, an object's move between works is waited for."""
    await _rehearse(hub, bundle, clusters)
    progress = Progress(hub, bundle.name, timeout)
    writers = asyncio.Semaphore(16)  # Bounds the manifests that are in memory at a time.

    async def to(cluster: ManagedCluster) -> None:
        async with writers:
            before = await _existing(hub, bundle.name, cluster.name)
        held = {number: identities for number, (_, identities) in before.items()}
        parts = split.split(bundle.manifests, held)
        stages, emptied = (
            split.stages(parts, held),
            [before[number][0] for number in before.keys() - parts.keys()],
        )
        written: list[Object] = []
        for stage in stages:
            async with writers:
                for number in stage:
                    body = bundle.work(cluster.name, number, parts[number])
                    written.append(await _write(hub, body, before[number][0] if number in before else None))
            if wait or emptied or stage is not stages[-1]:
                _require_agent(cluster)
                await progress.applied(cluster.name, written)
        await gather_all(*(hub.delete(WORKS, work) for work in emptied))
        if wait:
            await progress.gone(cluster.name, emptied)

    await _on_each({cluster.name: to(cluster) for cluster in clusters}, progress, report)


async def withdraw(
    hub: Client,
    app: str,
    works: dict[str, list[Object]],
    report: Report,
    *,
    timeout: float,
    wait: bool = True,
) -> None:
    progress = Progress(hub, app, timeout)

    async def from_cluster(cluster: str) -> None:
        await gather_all(*(hub.delete(WORKS, work) for work in works[cluster]))
        if wait:
            await progress.gone(cluster, works[cluster])

    await _on_each({cluster: from_cluster(cluster) for cluster in sorted(works)}, progress, report)


async def _on_each(jobs: dict[str, Awaitable[None]], progress: Progress, report: Report) -> None:
    async def reported(cluster: str) -> None:
        try:
            await jobs[cluster]
        except MusterError as error:
            report(cluster, error)
        else:
            report(cluster, None)

    async def all_clusters() -> None:
        await gather_all(*map(reported, jobs))

    await race(all_clusters(), progress.works.run())


async def require_free_name(hub: Client, app: str, clusters: Sequence[ManagedCluster]) -> None:
    names = {cluster.name for cluster in clusters}
    for work in await hub.list(_HEADS, fields=f"metadata.name={app}"):
        if work.metadata.namespace in names and work.metadata.labels.get(APP_LABEL) != app:
            raise MusterError(f"the work {work.key} was not made by `muster apply`; choose another name")


async def _rehearse(hub: Client, bundle: Bundle, clusters: Sequence[ManagedCluster]) -> None:
    """Finds what the hub would refuse, before any part is sent to any cluster."""
    await require_free_name(hub, bundle.name, clusters)
    for number, part in split.split(bundle.manifests, {}).items():
        with suppress(Conflict):  # The name is checked after everything else.
            await hub.create(_HEADS, bundle.work(clusters[0].name, number, part), dryRun="All")


async def _existing(hub: Client, app: str, cluster: str) -> dict[int, tuple[Object, list[Identity]]]:
    found = {}
    for work in await hub.list(_WHOLE, cluster, labels=f"{APP_LABEL}={app}"):
        if number := part_number(app, work.name):
            if work.deleting:
                raise MusterError(
                    f"{work_name(app, number)} is still being deleted; apply again once it has gone"
                )
            manifests = work.json()["spec"]["workload"]["manifests"]
            found[number] = Object(work.metadata), [identity(manifest) for manifest in manifests]
    return found


async def _write(hub: Client, body: Json, planned_from: Object | None) -> Object:
    if planned_from is None:
        return await hub.create(_HEADS, body)
    for _ in range(ATTEMPTS):
        live = await hub.get(_WHOLE, planned_from.name, planned_from.metadata.namespace)
        if (live.metadata.uid, live.metadata.generation) != (
            planned_from.metadata.uid,
            planned_from.metadata.generation,
        ):
            break
        with suppress(Conflict):  # With the agent, which writes the status.
            return Object((await hub.update(_WHOLE, live, _changes(body, live.json()))).metadata)
    raise MusterError(f"someone else is changing the work {planned_from.name}; apply again")


def _changes(body: Json, live: Json) -> Json:
    spec = dict(body["spec"])
    if option := spec.pop("deleteOption", None):
        spec |= _with_orphans(option, live["spec"].get("deleteOption") or {})
    if changed := {key: value for key, value in spec.items() if live["spec"].get(key) != value}:
        return {"metadata": body["metadata"], "spec": changed}
    conditions = live.get("status", {}).get("conditions", [])
    # Applying again after mending the cluster should not have to wait for the agent's next try.
    failing = any((each["type"], each["status"]) == ("Applied", "False") for each in conditions)
    return {"metadata": {"annotations": {RETRY: timestamp(micro=True)}}} if failing else {}


def _with_orphans(wanted: Json, present: Json) -> Json:
    """What someone has protected from deletion stays protected."""
    if present.get("propagationPolicy") == "Orphan":
        return {}
    rules = present.get("selectivelyOrphans", {}).get("orphaningRules", [])
    rules = rules + [rule for rule in wanted["selectivelyOrphans"]["orphaningRules"] if rule not in rules]
    return {"deleteOption": present | wanted | {"selectivelyOrphans": {"orphaningRules": rules}}}


def _require_agent(cluster: ManagedCluster) -> None:
    available = find(cluster.status.conditions, AVAILABLE)
    if available and available.status != "True":
        raise MusterError(f"{available.message}; the work is stored, and is applied when the cluster is back")
