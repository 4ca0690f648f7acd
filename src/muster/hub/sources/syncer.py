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
from muster.kube.client import Client
from muster.releases.definitions import Definition, describe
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

TEAM_SECONDS = 10  # How long a new team's namespace may take.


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

    async def sync(self, source: Source, is_current: Callable[[], bool]) -> None:
        assert source.spec.sync
        if not await self.has_read(source):
            reader, self._seen = TreeReader(await self._tree(source)), None
            self._defined = await read_definitions(reader, source, self._repository.keys)
            self._seen = reader.seen
        plan = await plan_sync(self._hub, source, self._defined or (), self._agreed)
        missing = f"there is no {source.spec.sync.path}" if self._defined is None else ""
        if plan.doubt and source.metadata.annotations.get(DELETION_APPROVED) != plan.token:
            message = f"deleting {plan.doubt} waits for `muster source approve {source.name}`"
            raise DeletionWaiting(", so ".join(filter(None, [missing, message])), plan.token)
        if missing and not plan.deletions:
            raise MusterError(missing)
        if (plan.writes or plan.deletions) and is_current():
            # A release is written after those that it depends on, so that it never finds one as it was before.
            for _, writes in groupby(plan.writes, _batch):
                await map_concurrently(lambda write: self._write(source, write), list(writes), limit=8)
            await self._delete(source, plan)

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
        result = write.result or await write_definition(self._hub, source, definition, live)
        await write_definition(self._hub, source, definition, live, result)

    async def _delete(self, source: Source, plan: SyncPlan) -> None:
        if not plan.deletions:
            return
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


def _batch(write: SyncWrite) -> object:
    definition = write.definition
    waits = definition.resource.kind == RELEASES.kind and definition.release_spec.depends_on
    return definition.key if waits else definition.resource.kind
