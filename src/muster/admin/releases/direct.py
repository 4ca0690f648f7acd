"""Applies and deletes an application as plain ManifestWorks, for a hub without the release controller.

The works have a release's names and deletion settings, so that a release can adopt them later.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from muster.admin.releases.direct_watch import WorkWatcher
from muster.admin.releases.inputs import direct_annotation
from muster.admin.releases.previous import last_applied_to
from muster.admin.releases.record import ReleaseRequest, list_works, require_free_name
from muster.api.cluster import ManagedCluster
from muster.api.meta import Document, Json, Object, object_key
from muster.api.release import GROUP, RELEASE_NAMESPACE
from muster.api.times import timestamp
from muster.api.work import DEFAULT_STRATEGY, WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.kube.patch import difference
from muster.manifests.identity import Identity, identity
from muster.releases import stamps
from muster.releases.content import Content
from muster.releases.deletion_policy import deletion_settings
from muster.releases.release_work import ReleaseWork
from muster.releases.targets import why_unreachable
from muster.runtime.tasks import gather_all, race
from muster.works import layout, split
from muster.works.health import Expected
from muster.works.reports import apply_failures
from muster.works.writer import Owner, WorkChange, WorkWriter

RETRIED_AT = f"{GROUP}/retried-at"
WRITE_ATTEMPTS = 5
_WHOLE_WORKS = WORKS.seen_as(Document)

Result = TypeVar("Result")
# Called as each cluster finishes, with its name and its failure, if any.
OnResult = Callable[[str, MusterError | None], None]


async def apply(
    hub: Client,
    request: ReleaseRequest,
    clusters: Sequence[ManagedCluster],
    on_result: OnResult,
    *,
    timeout: float,
    wait: bool = True,
) -> None:
    """The content must be the same for every cluster. One cluster's failure stops no other.

    Even without `wait`, it waits for an object that moves between works, which could otherwise be deleted.
    """
    app, variants = request.name, request.content
    serial, last = last_applied_to(await list_works(hub, app, RELEASE_NAMESPACE))
    serial += last != sorted(cluster.name for cluster in clusters)
    writer = _AppWriter(hub, app, variants.content, direct_annotation(request.inputs, serial))
    manifests = variants.content.manifests
    await require_free_name(hub, app, clusters)
    await writer.dry_run(clusters[0].name)
    variant = variants.render(clusters[0]).variant
    expected = Expected(namespaces=variant.namespaces, custom_kinds=variant.installs_kinds)
    watcher = WorkWatcher(hub, app, timeout)
    slots = asyncio.Semaphore(16)  # Bounds the manifests that are in memory at a time.

    async def apply_to(cluster: ManagedCluster) -> None:
        async with slots:
            existing, objects = await _read_parts(hub, app, cluster.name)
        parts = split.split(manifests, objects)
        stages = split.write_stages(parts, objects)
        emptied = [existing[number] for number in existing.keys() - parts.keys()]
        written: list[Object] = []
        for stage in stages:
            async with slots:
                for number in stage:
                    written.append(
                        await writer.write(cluster.name, number, parts[number], existing.get(number))
                    )
            if wait or emptied or stage is not stages[-1]:
                if cause := why_unreachable(cluster):
                    raise MusterError(f"{cause}; the work is stored, and is applied when the cluster is back")
                await watcher.until_applied(cluster.name, written, expected)
        await _delete_works(hub, watcher, cluster.name, emptied, wait=wait)

    await _run_all({cluster.name: apply_to(cluster) for cluster in clusters}, watcher, on_result)


async def delete(
    hub: Client,
    app: str,
    works: Mapping[str, Sequence[Object]],
    on_result: OnResult,
    *,
    timeout: float,
    wait: bool = True,
) -> None:
    """Deletes these works, which are given by cluster.

    Even without `wait`, it waits for an agent that has not yet seen which objects it must orphan.
    """
    watcher = WorkWatcher(hub, app, timeout)
    jobs = {name: _delete_works(hub, watcher, name, works[name], wait=wait) for name in sorted(works)}
    await _run_all(jobs, watcher, on_result)


class _AppWriter:
    """Creates and updates one application's works."""

    def __init__(self, hub: Client, app: str, content: Content, annotations: Mapping[str, str]) -> None:
        self._hub, self._app, self._content, self._annotations = hub, app, content, annotations
        self._writer = WorkWriter(hub, WORKS.seen_as(Object))
        self._owner = Owner(
            object_key(app, RELEASE_NAMESPACE), lambda work: "".join(stamps.owner_of(work)), "`muster apply`"
        )

    async def dry_run(self, cluster: str) -> None:
        """Finds what the hub would reject, before any part is sent to any cluster."""
        for number, manifests in split.split(self._content.manifests, {}).items():
            with suppress(Conflict):  # The server checks the name after everything else.
                await self._create(cluster, number, manifests, dryRun="All")

    async def write(
        self, cluster: str, number: int, manifests: list[Json], existing: Object | None
    ) -> Object:
        if existing is None:
            return await self._create(cluster, number, manifests)
        return await _write_if_unedited(
            self._hub,
            existing,
            lambda live: self._writer.update(live, self._change(manifests, ReleaseWork(live))),
        )

    async def _create(self, cluster: str, number: int, manifests: list[Json], **params: str) -> Object:
        name = layout.work_name(self._app, number)
        return await self._writer.create(name, cluster, self._change(manifests, None), self._owner, **params)

    def _change(self, manifests: list[Json], old: ReleaseWork | None) -> WorkChange:
        plurals = self._content.plural_by_kind()
        settings, annotations = deletion_settings(
            manifests,
            layout.manifest_configs(manifests, plurals),
            "Own",
            old,
            plurals,
            self._content.made_namespace,
        )
        settings["workload"] = {"manifests": list(map(layout.as_stored, manifests))}
        spec = {
            key: value for key, value in ((old.spec if old else {}) | settings).items() if value is not None
        }
        annotations |= {DEFAULT_STRATEGY: "ServerSideApply", **self._annotations}
        # Not the release label, which would claim that a Release exists.
        change = WorkChange(spec, {layout.APP_LABEL: self._app}, annotations)
        if old is None or difference(old.spec, spec):
            return change
        if apply_failures(
            old.work
        ):  # A user who has fixed the cluster need not wait for the agent's next retry.
            annotations[RETRIED_AT] = timestamp(micro=True)
        return replace(change, spec=None, annotations=annotations)


async def _read_parts(
    hub: Client, app: str, cluster: str
) -> tuple[dict[int, Object], dict[int, list[Identity]]]:
    """The metadata of the application's works on one cluster, and the objects in each, by part number."""
    works, objects = {}, {}
    for work in await hub.list(_WHOLE_WORKS, cluster, labels=stamps.selector_for(app, RELEASE_NAMESPACE)):
        if number := layout.part_number(app, work.name):
            if work.deleting:
                raise MusterError(f"{work.name} is still being deleted; apply again once it is gone")
            works[number] = Object(work.metadata)
            objects[number] = list(map(identity, ReleaseWork(work).manifests))
    return works, objects


async def _delete_works(
    hub: Client, watcher: WorkWatcher, cluster: str, works: Sequence[Object], *, wait: bool
) -> None:
    writer = WorkWriter(hub, WORKS.seen_as(Object))

    async def delete_work(work: Object) -> None:
        with suppress(NotFound):
            await _write_if_unedited(hub, work, lambda live: writer.delete(live, "a command has removed it"))

    if not works:
        return
    await watcher.until_safe_to_delete(cluster, works)
    await gather_all(*(delete_work(work) for work in works if not work.deleting))
    if wait:
        await watcher.until_gone(cluster, works)


async def _write_if_unedited(
    hub: Client, seen: Object, write: Callable[[Document], Awaitable[Result]]
) -> Result:
    """Retries a write that conflicts with the agent's status updates, but not with an edit of the spec."""
    for _ in range(WRITE_ATTEMPTS):
        live = await hub.get(_WHOLE_WORKS, seen.name, seen.metadata.namespace)
        if (live.metadata.uid, live.metadata.generation) != (seen.metadata.uid, seen.metadata.generation):
            break
        with suppress(Conflict):
            return await write(live)
    raise MusterError(f"someone else is changing the work {seen.name}; try again")


async def _run_all(jobs: Mapping[str, Awaitable[None]], watcher: WorkWatcher, on_result: OnResult) -> None:
    """Runs each cluster's job, with the watcher running beside them."""

    async def run(cluster: str) -> None:
        try:
            await jobs[cluster]
        except MusterError as error:
            on_result(cluster, error)
        else:
            on_result(cluster, None)

    async def run_jobs() -> None:
        await gather_all(*map(run, jobs))

    await race(run_jobs(), watcher.run())
