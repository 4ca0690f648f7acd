"""Applies and deletes an application as plain ManifestWorks, for a hub without the release controller.

The works have a release's names and deletion settings, so that a release can adopt them later.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from muster.admin.releases.direct_watch import WorkWatcher
from muster.admin.releases.inputs import direct_annotation
from muster.admin.releases.kept import DirectUncheckedLists, is_unchecked, list_kept, remove_entries
from muster.admin.releases.preview import preview
from muster.admin.releases.previous import last_applied_to
from muster.admin.releases.record import ReleaseRequest, list_works, require_free_name
from muster.api.cluster import ManagedCluster
from muster.api.kept import KeptObjects
from muster.api.meta import Document, Json, Object, object_key
from muster.api.release import GROUP, RELEASE_NAMESPACE, DeletionPolicy
from muster.api.times import timestamp
from muster.api.work import DEFAULT_STRATEGY, WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound
from muster.kube.patch import difference
from muster.manifests.hooks import TEST, events_of
from muster.manifests.identity import Identity, identity
from muster.releases import stamps
from muster.releases.content import Content
from muster.releases.deletion_policy import deletion_settings
from muster.releases.kept import left_unchecked
from muster.releases.release_work import ReleaseWork
from muster.releases.targets import why_unreachable
from muster.releases.variants import installs_kinds, namespaces_among
from muster.runtime.tasks import gather_all, race
from muster.works import layout, split
from muster.works.health import Expected
from muster.works.reports import apply_failures
from muster.works.sealer import Sealer
from muster.works.sealing import PLAIN, SEALED_TO, envelope_of, has_secrets, key_id_of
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
) -> list[KeptObjects]:
    """One cluster's failure stops no other.

    It returns what stays on the clusters and could not be listed on the hub.
    Even without `wait`, it waits for an object that moves between works, which could otherwise be deleted.
    """
    app, contents = request.name, await _contents(hub, request, clusters)
    serial, last = last_applied_to(await list_works(hub, app, RELEASE_NAMESPACE))
    serial += last != sorted(cluster.name for cluster in clusters)
    unchecked, lists = DirectUncheckedLists(hub, app), []
    with suppress(Forbidden):
        lists = list(filter(is_unchecked, await list_kept(hub, app, RELEASE_NAMESPACE)))
    annotation, first = direct_annotation(request.inputs, serial), clusters[0].name
    await require_free_name(hub, app, clusters)
    sealer = Sealer(hub)
    if any(key_id_of(x) not in (None, PLAIN) and has_secrets(contents[x.name].objects) for x in clusters):
        await sealer.allow_own_key()
    await _AppWriter(hub, app, contents[first], annotation, unchecked, sealer, clusters[0]).dry_run(first)
    watcher = WorkWatcher(hub, app, timeout)
    slots = asyncio.Semaphore(16)  # Bounds the manifests that are in memory at a time.

    async def apply_to(cluster: ManagedCluster) -> None:
        content = contents[cluster.name]
        async with slots:
            existing, objects, former = await _read_parts(hub, app, cluster.name, content.hooks)
        manifests = content.objects + former
        writer, staying = (
            _AppWriter(hub, app, content, annotation, unchecked, sealer, cluster),
            set(map(identity, manifests)),
        )
        expected = Expected(namespaces=namespaces_among(manifests), custom_kinds=installs_kinds(manifests))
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
        for kept in lists:
            if kept.metadata.namespace == cluster.name:
                await remove_entries(hub, kept, staying)
        if emptied:
            await watcher.until_safe_to_delete(cluster.name, emptied)
            await _delete_works(hub, emptied, unchecked, staying)
            if wait:
                await watcher.until_gone(cluster.name, emptied)

    await _run_all({cluster.name: apply_to(cluster) for cluster in clusters}, watcher, on_result)
    return unchecked.unsaved


async def delete(
    hub: Client,
    app: str,
    works: Mapping[str, Sequence[Object]],
    on_result: OnResult,
    *,
    policy: DeletionPolicy | None = None,
    delete_data: bool = False,
    timeout: float,
    wait: bool = True,
) -> list[KeptObjects]:
    """Deletes these works, which are given by cluster. It returns what stays and could not be listed on the hub.

    Even without `wait`, it waits for an agent that has not yet seen which objects it must orphan.
    """
    watcher, unchecked = WorkWatcher(hub, app, timeout), DirectUncheckedLists(hub, app)
    writer, slots = WorkWriter(hub, WORKS.seen_as(Object)), asyncio.Semaphore(16)

    async def prepare(live: Document) -> Object:
        """This command's settings replace any that an interrupted one has left."""
        old = await ReleaseWork.read(hub, live)
        own: DeletionPolicy = "Nothing" if old.stamp and old.stamp.deletion == "Nothing" else "Own"
        configs = old.spec.get("manifestConfigs") or []
        settings, annotations = deletion_settings(
            old.manifests, configs, policy or own, old, old.plurals, delete_data=delete_data
        )
        spec = old.with_settings(settings)
        return await writer.update(
            live, WorkChange(spec if difference(old.stored_spec, spec) else None, annotations=annotations)
        )

    async def delete_from(cluster: str) -> None:
        prepared = []
        async with slots:
            for work in works[cluster]:
                with suppress(NotFound):
                    prepared.append(work if work.deleting else await _write_if_unedited(hub, work, prepare))
        await watcher.until_safe_to_delete(cluster, prepared, always=delete_data)
        async with slots:
            await _delete_works(hub, prepared, unchecked, ())
        if wait:
            await watcher.until_gone(cluster, prepared)

    await _run_all({cluster: delete_from(cluster) for cluster in sorted(works)}, watcher, on_result)
    return unchecked.unsaved


class _AppWriter:
    """Creates and updates one application's works."""

    def __init__(
        self,
        hub: Client,
        app: str,
        content: Content,
        annotations: Mapping[str, str],
        unchecked: DirectUncheckedLists,
        sealer: Sealer,
        cluster: ManagedCluster,
    ) -> None:
        self._sealer, self._cluster = sealer, cluster
        self._unchecked, self._objects = unchecked, set(map(identity, content.manifests))
        self._hub, self._app, self._content, self._annotations = hub, app, content, annotations
        self._writer = WorkWriter(hub, WORKS.seen_as(Object))
        self._owner = Owner(
            object_key(app, RELEASE_NAMESPACE), lambda work: "".join(stamps.owner_of(work)), "`muster apply`"
        )

    async def dry_run(self, cluster: str) -> None:
        """Finds what the hub would reject, before any part is sent to any cluster."""
        for number, manifests in split.split(self._content.objects, {}).items():
            with suppress(Conflict):  # The server checks the name after everything else.
                await self._create(cluster, number, manifests, dryRun="All")

    async def write(
        self, cluster: str, number: int, manifests: list[Json], existing: Object | None
    ) -> Object:
        if existing is None:
            return await self._create(cluster, number, manifests)

        async def update(live: Document) -> Object:
            old = await ReleaseWork.read(self._hub, live)
            await self._unchecked.add(cluster, left_unchecked(old, self._objects))
            return await self._writer.update(live, await self._change(manifests, old))

        return await _write_if_unedited(self._hub, existing, update)

    async def _create(self, cluster: str, number: int, manifests: list[Json], **params: str) -> Object:
        name = layout.work_name(self._app, number)
        return await self._writer.create(
            name, cluster, await self._change(manifests, None), self._owner, **params
        )

    async def _change(self, manifests: list[Json], old: ReleaseWork | None) -> WorkChange:
        manifests = await self._sealer.seal(manifests, self._cluster, old.manifests if old else ())
        sealed_to = next((x.key for x in map(envelope_of, manifests) if x), None)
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
        spec = old.with_settings(settings) if old else {k: v for k, v in settings.items() if v is not None}
        annotations |= {DEFAULT_STRATEGY: "ServerSideApply", SEALED_TO: sealed_to, **self._annotations}
        # Not the release label, which would claim that a Release exists.
        change = WorkChange(spec, {layout.APP_LABEL: self._app}, annotations)
        if old is None or difference(old.stored_spec, spec):
            return change
        if apply_failures(
            old.work
        ):  # A user who has fixed the cluster need not wait for the agent's next retry.
            annotations[RETRIED_AT] = timestamp(micro=True)
        return replace(change, spec=None, annotations=annotations)


async def _read_parts(
    hub: Client, app: str, cluster: str, hooks: Sequence[Json]
) -> tuple[dict[int, Object], dict[int, list[Identity]], list[Json]]:
    """The metadata of the application's works on one cluster, and the objects in each, by part number.

    The third result is their manifests that are hooks by now. They stay, since one may hold a password.
    """
    works, objects, former = {}, {}, dict[Identity, Json]()
    spared = {identity(hook) for hook in hooks if hook["kind"] not in ("Job", "Pod")}
    for work in await hub.list(_WHOLE_WORKS, cluster, labels=stamps.selector_for(app, RELEASE_NAMESPACE)):
        if number := layout.part_number(app, work.name):
            if work.deleting:
                raise MusterError(f"{work.name} is still being deleted; apply again once it is gone")
            works[number] = Object(work.metadata)
            manifests = (await ReleaseWork.read(hub, work)).manifests
            objects[number] = list(map(identity, manifests))
            former |= {identity(manifest): manifest for manifest in manifests if identity(manifest) in spared}
    return works, objects, list(former.values())


async def _contents(
    hub: Client, request: ReleaseRequest, clusters: Sequence[ManagedCluster]
) -> dict[str, Content]:
    """By cluster. It raises, before anything is sent, if one cannot be rendered or has hooks to run."""
    if not request.content.is_recorded:
        return dict.fromkeys((cluster.name for cluster in clusters), request.content.content)
    contents, opened = {}, dict[str, Content]()
    for name, result in (
        await preview(hub, request.name, RELEASE_NAMESPACE, request.content, clusters)
    ).items():
        if isinstance(result, MusterError):
            raise MusterError(
                f"nothing was done, because {request.name} cannot be rendered for {name}: {result}"
            )
        content = contents[name] = opened[result.packed.digest] = (
            opened.get(result.packed.digest) or result.open()
        )
        if not request.no_hooks and any(events_of(hook) != {TEST} for hook in content.hooks):
            raise MusterError(
                f"{request.name} has hooks, which only a release can run; --no-hooks skips them"
            )
    return contents


async def _delete_works(
    hub: Client, works: Sequence[Object], unchecked: DirectUncheckedLists, staying: Collection[Identity]
) -> None:
    writer = WorkWriter(hub, WORKS.seen_as(Object))

    async def delete_work(live: Document) -> None:
        await unchecked.add(
            live.metadata.namespace, left_unchecked(await ReleaseWork.read(hub, live), staying)
        )
        await writer.delete(live, "a command has removed it")

    for work in works:
        if not work.deleting:
            with suppress(NotFound):
                await _write_if_unedited(hub, work, delete_work)


async def _write_if_unedited(
    hub: Client, seen: Object, write: Callable[[Document], Awaitable[Result]]
) -> Result:
    """Retries a write that conflicts with the agent's status updates, but not with an edit of the spec."""
    for _ in range(WRITE_ATTEMPTS):
        live = await hub.get(_WHOLE_WORKS, seen.name, seen.metadata.namespace)
        if live.spec_version != seen.spec_version:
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
