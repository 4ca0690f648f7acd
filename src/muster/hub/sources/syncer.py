"""Makes the definitions in one source's folder the hub's objects: all of them, or none if any is refused."""

from collections.abc import Callable, Mapping
from itertools import groupby

from muster import clock
from muster.api.builtin import NAMESPACES
from muster.api.meta import Object
from muster.api.release import RELEASES
from muster.api.release_source import SourceRef
from muster.api.source import DELETION_APPROVED, SOURCES, SYNCED_BY, Source
from muster.errors import MusterError
from muster.hub.accidents import is_collateral
from muster.hub.sources.succession import unfinished_successors
from muster.kube.client import Client
from muster.releases import store
from muster.releases.definitions import Definition, describe, scope_of
from muster.releases.sync_plan import (
    Agreed,
    SyncPlan,
    SyncWrite,
    plan_sync,
    read_definitions,
    write_definition,
)
from muster.runtime import logs
from muster.runtime.tasks import map_concurrently
from muster.sources.repository import Repository
from muster.sources.tree import Tree, TreeReader, looks_the_same
from muster.text import listed

TEAM_SECONDS = 10  # How long a new team's namespace may take.
_AT_ONCE = ".now"  # Ends the token of a deletion that is not to wait for other releases.


class DeletionWaiting(MusterError):
    def __init__(self, message: str, token: str) -> None:
        super().__init__(message)
        self.token = token


class Syncer:
    """It lives as long as the source's spec does. What it remembers only saves work."""

    def __init__(self, hub: Client, repository: Repository) -> None:
        self._hub, self._repository = hub, repository
        self._seen: Mapping[tuple[str, bool], str] | None = None
        self._defined: list[Definition] | None = None
        self._agreed: Agreed = {}

    @property
    def count(self) -> int:
        return len(self._defined or ())

    async def has_read(self, source: Source) -> bool:
        """Whether the folder is as it was at the last sync."""
        return self._seen is not None and looks_the_same(await self._tree(source), self._seen)

    async def sync(self, source: Source, is_current: Callable[[], bool]) -> SyncPlan:
        """Makes the writes. Pass the result to `delete` once the releases are built."""
        assert source.spec.sync
        if not await self.has_read(source):
            reader, self._seen = TreeReader(await self._tree(source)), None
            self._defined = await read_definitions(reader, source, self._repository.keys)
            self._seen = reader.seen
        plan = await plan_sync(self._hub, source, self._defined or (), self._agreed)
        missing = f"there is no {source.spec.sync.path}" if self._defined is None else ""
        if plan.doubt and _approval_of(source).removesuffix(_AT_ONCE) != plan.token:
            message = f"deleting {plan.doubt} waits for `muster source approve {source.name}`"
            raise DeletionWaiting(", so ".join(filter(None, [missing, message])), plan.token)
        if missing and not plan.deletions:
            raise MusterError(missing)
        if is_current():
            # A release is written after those that it depends on, so that it never finds one as it was before.
            for _, writes in groupby(plan.writes, _batch):
                await map_concurrently(lambda write: self._write(source, write), list(writes), limit=8)
        return plan

    async def _tree(self, source: Source) -> Tree:
        if self._repository.type == "Helm":
            raise MusterError("a chart repository has no folder to sync")
        return (await self._repository.open(SourceRef(source.name)))[0].tree

    async def _write(self, source: Source, write: SyncWrite) -> None:
        definition, live, (_, namespace, _) = write.definition, write.live, write.definition.key
        deadline = clock.monotonic() + TEAM_SECONDS
        while (
            not write.result
            and not await self._hub.find(NAMESPACES, namespace)
            and clock.monotonic() < deadline
        ):
            await clock.sleep(0.2)
        if definition.withheld:
            await store.save(self._hub, definition.key[2], namespace, definition.withheld)
        result = write.result or await write_definition(self._hub, source, definition, live)
        await write_definition(self._hub, source, definition, live, result)

    async def delete(self, source: Source, plan: SyncPlan) -> None:
        if _approval_of(source) != plan.token + _AT_ONCE and (names := await self._successors(source, plan)):
            message = (
                f"deleting {listed(map(describe, plan.deletions))} waits until {listed(names)} has reached its"
                f" clusters, or for `muster source approve {source.name}`"
            )
            raise DeletionWaiting(message, plan.token + _AT_ONCE)
        live = await self._hub.find(SOURCES, source.name, source.metadata.namespace)
        if (
            not live
            or live.spec_version != source.spec_version
            or await is_collateral(self._hub, SOURCES, source)
        ):
            return
        for key, (resource, obj) in plan.deletions.items():
            # Someone may have taken it over since it was listed.
            latest = await self._hub.find(resource.seen_as(Object), obj.name, obj.metadata.namespace)
            if (
                latest
                and latest.metadata.uid == obj.metadata.uid
                and latest.metadata.labels.get(SYNCED_BY) == source.sync_label
            ):
                logs.info("deleting what a source no longer defines", source=source.key, object=describe(key))
                await self._hub.delete(resource.seen_as(Object), latest, unchanged=True)

    async def _successors(self, source: Source, plan: SyncPlan) -> list[str]:
        if not any(kind == RELEASES.kind for kind, _, _ in plan.deletions):
            return []
        selector, leaving, staying = f"{SYNCED_BY}={source.sync_label}", [], []
        for release in await self._hub.list(RELEASES, scope_of(source, RELEASES), labels=selector):
            if (RELEASES.kind, release.metadata.namespace, release.name) in plan.deletions:
                leaving.append(release)
            elif not release.deleting:
                staying.append(release)
        return await unfinished_successors(self._hub, leaving, staying)


def _approval_of(source: Source) -> str:
    return source.metadata.annotations.get(DELETION_APPROVED, "")


def _batch(write: SyncWrite) -> object:
    definition = write.definition
    waits = definition.resource.kind == RELEASES.kind and definition.release_spec.depends_on
    return definition.key if waits else definition.resource.kind
