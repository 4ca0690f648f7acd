"""Fetches each Source, syncs its definitions, and then offers it to releases. Watches Sources, and polls them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from muster.api.builtin import NAMESPACES
from muster.api.conditions import condition, merged
from muster.api.meta import Condition, Object, object_key
from muster.api.reasons import source as reasons
from muster.api.release import RELEASES, Release
from muster.api.release_source import Origin
from muster.api.source import (
    DELETION_APPROVED,
    FETCH_REQUESTED,
    READY,
    SOURCES,
    SYNCED,
    Source,
    SyncStatus,
    syncing_source,
)
from muster.api.team import TEAM_LABEL, TEAMS
from muster.api.times import duration
from muster.errors import MusterError
from muster.hub.sources.succession import is_delivered
from muster.hub.sources.syncer import DeletionWaiting, Syncer
from muster.kube.errors import is_for_retry
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.sources.repository import Repository, read_keys

MIN_INTERVAL_SECONDS, MAX_RETRY_SECONDS = 1, 60


@dataclass
class FollowedSource:
    version: tuple[str, int]
    paused: bool
    repository: Repository | None = None
    syncer: Syncer | None = None
    origin: Origin | None = None  # What releases may be built from. None until it is fetched and synced.
    problem: str = ""


class SourcePoller(Controller):
    name = "sources"
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._followed = hub.client, dict[str, FollowedSource]()
        self.sources = self.watch(hub.informers.of(SOURCES), when=_intent)
        self._team_namespaces = self.needs(hub.informers.of(NAMESPACES, label=TEAM_LABEL))
        self._teams = self.watch(hub.informers.of(TEAMS), self._keys_of_team, when=lambda _: None)
        self._deleting: set[str] = set()  # The sources whose deletions wait for their releases.
        self.watch(hub.informers.of(RELEASES), self._keys_of_release, when=_progress)
        self.on_poll: Callable[[str], None] = lambda _: None
        self.until_built: Callable[[str], Awaitable[None]] = lambda _: asyncio.sleep(0)

    def followed(self, source: Source) -> FollowedSource | None:
        known = self._followed.get(source.key)
        return known if known and known.version == source.spec_version else None

    async def reconcile(self, key: str) -> float | None:
        source = self.sources.get(key)
        if source is None or source.deleting:
            self._followed.pop(key, None)
            self._deleting.discard(key)
            self.on_poll(key)
            return None
        followed = self._followed[key] = self.followed(source) or FollowedSource(
            source.spec_version, source.spec.paused
        )
        status = replace(source.status, handled=source.metadata.annotations.get(FETCH_REQUESTED, ""))
        try:
            origin = await self._fetch(source, followed)
        except MusterError as error:
            if is_for_retry(error):
                raise
            reason = (
                error.reason
                if error.reason in (reasons.UNSIGNED, reasons.TOO_LARGE)
                else reasons.FETCH_FAILED
            )
            updates = [_condition(source, READY, reason, str(error))]
            self._offer(source, followed, None, str(error))
        else:
            status = replace(status, origin=origin, type=followed.repository and followed.repository.type)
            updates = [_condition(source, READY, reasons.FETCHED, str(origin))]
            if source.spec.sync and not source.spec.paused:
                status.sync, synced = await self._sync(source, followed, origin)
                updates.append(synced)
            else:
                self._offer(source, followed, origin, "")
        if (
            status.handled != source.status.handled
        ):  # Whoever has asked must not find its releases as they were.
            await self.until_built(key)
        kept = [x for x in status.conditions if x.type != SYNCED or source.spec.sync]
        status = replace(
            status,
            observed_generation=source.metadata.generation,
            conditions=merged(kept, *updates),
            sync=status.sync if source.spec.sync else None,
        )
        if (latest := self.sources.get(key)) and latest.spec_version == followed.version:
            await self.sources.update_status(latest, status)
        interval = max(duration(source.spec.interval), MIN_INTERVAL_SECONDS)
        return min(interval, MAX_RETRY_SECONDS) if followed.problem else interval

    async def _fetch(self, source: Source, followed: FollowedSource) -> Origin:
        namespace = source.metadata.namespace
        if self._team_namespaces.get(namespace) and not self._teams.get(namespace):
            raise MusterError(
                f"the team {namespace} no longer exists"
            )  # So its repository has no say either.
        followed.repository = followed.repository or Repository(source)
        if source.spec.paused and followed.origin:
            return followed.origin
        if source.spec.paused and not source.status.origin:
            raise MusterError("it is paused, and has fetched nothing yet")
        pinned = source.status.origin if source.spec.paused else None
        return await followed.repository.refresh(await read_keys(self._client, source), pinned)

    async def _sync(
        self, source: Source, followed: FollowedSource, origin: Origin
    ) -> tuple[SyncStatus, Condition]:
        """One commit may change a release's definition and its files. No release is built between the two."""
        assert followed.repository
        syncer = followed.syncer = followed.syncer or Syncer(self._client, followed.repository)
        if followed.origin != origin:
            is_unchanged, followed.origin = followed.origin is not None, None
            if is_unchanged and await syncer.has_read(source):
                self._offer(source, followed, origin, "")
        try:
            plan = await syncer.sync(
                source,
                lambda: (
                    (latest := self.sources.get(source.key)) is not None
                    and latest.spec_version == followed.version
                ),
            )
        except MusterError as error:
            if is_for_retry(error):
                raise
            token = error.token if isinstance(error, DeletionWaiting) else ""
            message, reason = (
                f"{origin.short_id}: {error}",
                reasons.DELETION_WAITING if token else reasons.SYNC_FAILED,
            )
            self._offer(source, followed, None, message)
            return SyncStatus(syncer.count, token), _condition(source, SYNCED, reason, message)
        self._offer(source, followed, origin, "")
        if plan.deletions:
            self._deleting.add(source.key)
            await self.until_built(source.key)
            try:
                await syncer.delete(source, plan)
            except DeletionWaiting as error:  # All else is synced, and its releases must go on.
                synced = condition(
                    SYNCED, True, reasons.DELETION_WAITING, str(error), source.metadata.generation
                )
                return SyncStatus(syncer.count, error.token), synced
        self._deleting.discard(source.key)
        return SyncStatus(syncer.count), _condition(source, SYNCED, reasons.SYNCED, str(origin))

    def _keys_of_team(self, team: Object) -> list[str]:
        return [source.key for source in self.sources.by_namespace()[team.name]]

    def _keys_of_release(self, release: Release) -> set[str]:
        return self._deleting & {object_key(*source)} if (source := syncing_source(release)) else set()

    def _offer(self, source: Source, followed: FollowedSource, origin: Origin | None, problem: str) -> None:
        followed.origin, followed.problem = origin, problem
        self.on_poll(source.key)


def _condition(source: Source, type: str, reason: str, message: str) -> Condition:
    return condition(
        type, reason in (reasons.FETCHED, reasons.SYNCED), reason, message, source.metadata.generation
    )


def _intent(source: Source) -> object:
    notes = source.metadata.annotations
    return source.spec_version, notes.get(FETCH_REQUESTED), notes.get(DELETION_APPROVED)


def _progress(release: Release) -> object:
    return is_delivered(release), release.status.revision
