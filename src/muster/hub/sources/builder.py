"""Maintains the content of each Release that has a source or follows another. Watches Releases, and each poll.

It stores content and names it in the spec, as `muster apply` would. The record of the build is written with it, so
nothing is shipped twice, whenever the hub is killed and whatever is rolled back.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from muster.api.meta import Json, object_key
from muster.api.reasons import release as release_reasons
from muster.api.reasons import source as reasons
from muster.api.release import AWAITS_BUILDS, RELEASES, Release, ReleaseSpec, Revision, StoredContent
from muster.api.release_source import BuildRecord, BuildStatus, Origin
from muster.api.source import FETCH_REQUESTED
from muster.errors import MusterError
from muster.hub.sources.holds import Held, building, require_approval
from muster.hub.sources.poller import FollowedSource, SourcePoller
from muster.hub.sources.siblings import Siblings
from muster.kube.discovery import Discovery
from muster.kube.errors import is_for_retry
from muster.kube.patch import difference
from muster.manifests.compare import digest
from muster.releases import build_request, store
from muster.releases.build_request import is_built_as_asked, passed_revision, request_of
from muster.releases.building import BuildInputs, build, read_inputs, result_of
from muster.releases.dependencies import awaited_keys
from muster.releases.drops import may_drop
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.sources.repository import Repository, SourceKeys
from muster.sources.tree import TreeReader, looks_the_same

RETRY_SECONDS = 60  # For a release without a source, whose polls wake the others.
MAX_WAIT_SECONDS = 30


class _NotYet(Exception):
    """An event will say when to go on."""


@dataclass(frozen=True)
class _Checked:
    """The build that a release's spec records is also what this version of the source would give."""

    built: BuildRecord
    origin: Origin
    seen: Mapping[tuple[str, bool], str]  # Empty if its inputs have to be read each time.


class ReleaseBuilder(Controller):
    name = "release-builds"
    workers = 4
    fair = True

    def __init__(self, hub: Manager, poller: SourcePoller) -> None:
        super().__init__()
        self._client, self._kinds, self._poller = hub.client, Discovery(hub.client), poller
        self._checked: dict[str, _Checked] = {}
        self._siblings = Siblings(self._due_commit)
        self._read: dict[str, Mapping[tuple[str, bool], str]] = {}  # By release, during its build.
        self.needs(poller.sources)
        self._releases = self.watch(hub.informers.of(RELEASES), when=_intent)
        self._by_source = self._releases.index("source", _source_key)
        self._waiting = self._releases.index("waits for", awaited_keys)
        self.follow(self._releases, lambda release: [x.key for x in self._waiting[release.key]], when=_offer)
        # By release. Each is set once it has seen the last poll.
        self._unbuilt: dict[str, asyncio.Event] = {}
        poller.on_poll, poller.until_built = self._source_polled, self._until_built

    async def reconcile(self, key: str) -> float | None:
        polled = self._unbuilt.get(key)
        try:
            delay = await self._build(key)
        except _NotYet:
            return None
        finally:
            self._read.pop(key, None)
        if polled and self._unbuilt.get(key) is polled:
            self._unbuilt.pop(key).set()
        return delay

    async def _build(self, key: str) -> float | None:
        release = self._releases.get(key)
        if release is None or release.deleting or not release.spec.is_built:
            self._checked.pop(key, None)
            self._wake(self._siblings.forget(key))
            if release:
                await self._report(release, BuildStatus())
            return None
        before, status = self._checked.get(key), BuildStatus()
        requested = release.metadata.annotations.get(FETCH_REQUESTED, "")
        commit, arrival = self._due_commit(release), self._siblings.arrival("".join(_source_key(release)))
        try:
            release = await self._update(release)
        except MusterError as error:
            if is_for_retry(error):
                raise
            self._checked.pop(key, None)
            held = (
                error
                if isinstance(error, Held)
                else Held(f"it cannot be built: {error}", reasons.BUILD_FAILED)
            )
            status = BuildStatus(request_of(release.spec), held.reason, str(held)[:1000], held.approval)
        await self._report(release, replace(status, handled=requested))
        failure = (status.request, self._read.get(key)) if status.reason else None
        self._wake(self._siblings.attempted(key, commit, failure))
        if self._checked.get(key) != before:
            self._wake(other.key for other in self._waiting[key])
        await self._allow_pruning(key, arrival)
        may_change = status.reason or release.spec.values or release.spec.stored_settings
        return RETRY_SECONDS if may_change and not release.spec.source else None

    async def _allow_pruning(self, key: str, arrival: float) -> None:
        release = self._releases.get(key)
        if release is None or AWAITS_BUILDS not in release.metadata.annotations:
            return
        source = self._poller.sources.get("".join(_source_key(release)))
        followed = source and self._poller.followed(source)
        others = self._by_source[source.key] if source else ()
        if followed and followed.origin and self._siblings.are_built(release, arrival, others):
            await self._releases.update(release, {"metadata": {"annotations": {AWAITS_BUILDS: None}}})

    def _due_commit(self, release: Release) -> str:
        with suppress(MusterError, _NotYet):
            source, passed = self._source_of(release), self._passed(release)
            origin = source and (self._commit_to_follow(release, passed) if passed else source.origin)
            return origin.id if origin and (passed or not release.spec.follows) else ""
        return ""

    async def _update(self, release: Release) -> Release:
        spec, content = release.spec, release.spec.content
        build_request.check(spec)
        source, passed = self._source_of(release), self._passed(release)
        at = self._commit_to_follow(release, passed) if source and passed else None
        if not spec.follows or (passed and (at or not source)):
            followed = passed.digest if passed else ""
        elif is_built_as_asked(spec):  # There is nothing to promote.
            return release
        elif content and content.built and content.built.followed and (content.origin or not source):
            at, passed, followed = (
                content.origin,
                None,
                content.built.followed,
            )  # Only its own settings change.
        else:
            raise Held(
                f"{spec.follows.release} has no revision that has passed and is healthy",
                reasons.NOTHING_PASSED,
            )
        if source:
            return await self._from_source(release, source, at, followed)
        return await self._from_revision(release, passed, followed)

    async def _from_source(
        self, release: Release, source: FollowedSource, at: Origin | None, followed: str
    ) -> Release:
        spec, repository, known = release.spec, source.repository, self._checked.get(release.key)
        assert spec.source
        assert repository
        if source.paused and repository.type == "Helm" and is_built_as_asked(spec):
            return release  # An index cannot be fetched as it was.
        snapshot, path = await repository.open(
            spec.source, at or (None if repository.type == "Helm" else source.origin)
        )
        is_current = is_built_as_asked(spec) and _record_of(release).followed == followed
        if (
            is_current
            and known
            and known.built == _record_of(release)
            and known.seen
            and looks_the_same(snapshot.tree, known.seen)
        ):
            self._checked[release.key] = _Checked(known.built, snapshot.origin, known.seen)
            return release
        reader, label = TreeReader(snapshot.tree), f"{spec.source.name}:{spec.source.path or '.'}"
        self._read[release.key] = reader.seen
        with building(snapshot.origin):
            inputs = await read_inputs(self._client, release, (reader, path))
        release = await self._ship(inputs, followed, snapshot.origin, label, repository)
        self._checked[release.key] = _Checked(
            _record_of(release), snapshot.origin, {} if inputs.reads_objects else reader.seen
        )
        return release

    async def _from_revision(self, release: Release, passed: Revision | None, followed: str) -> Release:
        """Without `passed`, from its own content."""
        follows, stored = release.spec.follows, passed or release.spec.content
        assert follows
        assert stored
        owner = follows.release if passed else release.name
        base = await store.load(self._client, owner, release.metadata.namespace, stored.digest)
        label = f"revision {passed.number} of {owner}" if passed else stored.source
        return await self._ship(
            await read_inputs(self._client, release, base), followed, stored.origin, label
        )

    async def _ship(
        self,
        inputs: BuildInputs,
        followed: str,
        origin: Origin | None,
        label: str,
        repository: Repository | None = None,
    ) -> Release:
        """It builds only if the inputs have changed, and makes a revision only if the result has."""
        release, spec, before = inputs.release, inputs.release.spec, _record_of(inputs.release)
        record = BuildRecord(
            request_of(spec), digest(inputs.digest, followed), before.result, followed, spec.rebuild
        )
        if record == before:
            return release
        current = (
            await store.find_content(self._client, release, spec.content.digest) if spec.content else None
        )
        with building(origin):
            variants = await build(
                inputs, repository.keys if repository else SourceKeys(), self._kinds, current
            )
        record.result = await asyncio.to_thread(result_of, variants.content)
        is_forced = bool(before.request) and record.rebuild != before.rebuild
        if spec.content and record.result == before.result and not is_forced:
            return await self._write(release, replace(spec, content=replace(spec.content, built=record)))
        if not (spec.content and spec.content.digest == variants.packed.digest):
            if origin and repository and repository.type != "Helm" and not spec.follows:
                self._require_dependencies(release, origin)
            is_own_change = before.request not in ("", record.request) and before.followed == followed
            try:
                await require_approval(
                    self._client,
                    release,
                    variants,
                    f"the version {origin}" if origin else label,
                    is_own_change=is_own_change,
                )
            except Held as held:
                if held.approval != (release.status.build and release.status.build.approval):  # For its diff.
                    await store.save(self._client, release.name, release.metadata.namespace, variants.packed)
                raise
        await store.save(self._client, release.name, release.metadata.namespace, variants.packed)
        content = StoredContent(variants.packed.digest, label[:200], 0, origin, record)
        if spec.content and spec.content.restores:  # These were for the rollback alone.
            spec = replace(spec, replace=False, no_hooks=False)
        spec = replace(spec, content=content, attempt=spec.attempt + is_forced, approved_content="")
        has_siblings = any(len(self._by_source[source]) > 1 for source in _source_key(release))
        is_shared = has_siblings and repository and repository.type != "Helm" and release.spec.content
        if origin and is_shared and may_drop(current, variants.content):
            return await self._write(release, spec, {"metadata": {"annotations": {AWAITS_BUILDS: origin.id}}})
        return await self._write(release, spec)

    def _source_of(self, release: Release) -> FollowedSource | None:
        if not (ref := release.spec.source):
            return None
        source = self._poller.sources.get(ref.name, release.metadata.namespace)
        if source is None or source.deleting:
            raise Held(f"there is no source {ref.name}", reasons.SOURCE_NOT_READY)
        followed = self._poller.followed(source)
        if followed and followed.problem:
            raise Held(f"the source {ref.name} is not ready: {followed.problem}", reasons.SOURCE_NOT_READY)
        if not (followed and followed.origin):
            raise _NotYet
        return followed

    def _passed(self, release: Release) -> Revision | None:
        if not (follows := release.spec.follows):
            return None
        if (other := self._releases.get(follows.release, release.metadata.namespace)) is None:
            raise Held(f"it follows {follows.release}, which does not exist", reasons.NOTHING_PASSED)
        return passed_revision(other)

    def _commit_to_follow(self, release: Release, passed: Revision) -> Origin | None:
        """The newest commit at which the followed release is as it has passed. None if that is no news."""
        spec = release.spec
        assert spec.source
        assert spec.follows
        if passed.origin is None or passed.origin.source != spec.source.name:
            raise MusterError(
                f"revision {passed.number} of {spec.follows.release} is not from the source {spec.source.name}"
            )
        other = self._releases.get(spec.follows.release, release.metadata.namespace)
        content, checked = other and other.spec.content, other and self._checked.get(other.key)
        if (
            content
            and checked
            and (content.digest, content.restores, content.built) == (passed.digest, 0, checked.built)
        ):
            return checked.origin
        return None if _record_of(release).followed == passed.digest else passed.origin

    def _require_dependencies(self, release: Release, origin: Origin) -> None:
        """Otherwise a release could find its dependency healthy at the commit before."""
        for name in release.spec.depends_on:
            other = self._releases.get(name, release.metadata.namespace)
            if (
                other
                and _source_key(other) == _source_key(release)
                and not (other.spec.follows or other.deleting)
            ):
                checked = self._checked.get(other.key)
                if not (checked and checked.origin.id == origin.id and is_built_as_asked(other.spec)):
                    if other.status.build and other.status.build.reason:
                        raise Held(
                            f"the version {origin} waits until {name} has it",
                            release_reasons.DEPENDENCY_WAITING,
                        )
                    raise _NotYet

    async def _write(self, release: Release, spec: ReleaseSpec, more: Json | None = None) -> Release:
        latest = self._releases.get(release.key)
        if latest is None or latest.spec_version != release.spec_version:
            raise _NotYet
        patch = difference({"spec": release.spec}, {"spec": spec})
        return await self._releases.update(latest, patch | (more or {}))

    async def _report(self, release: Release, status: BuildStatus) -> None:
        latest, wanted = self._releases.get(release.key), None if status == BuildStatus() else status
        if latest and latest.spec_version == release.spec_version and latest.status.build != wanted:
            await self._releases.update_status(latest, replace(latest.status, build=wanted))

    def _wake(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.queue.add(key)

    def _source_polled(self, key: str) -> None:
        source = self._poller.sources.get(key)
        if source and (followed := self._poller.followed(source)) and followed.origin:
            self._siblings.fetched(key, followed.origin.id)
        for release in self._by_source[key]:
            self._unbuilt[release.key] = asyncio.Event()
            self.queue.add(release.key)

    async def _until_built(self, source_key: str) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                for built in filter(None, [self._unbuilt.get(x.key) for x in self._by_source[source_key]]):
                    await built.wait()


def _record_of(release: Release) -> BuildRecord:
    return (release.spec.content and release.spec.content.built) or BuildRecord()


def _intent(release: Release) -> object:
    return release.spec_version, release.metadata.annotations.get(FETCH_REQUESTED)


def _offer(release: Release) -> object:
    """What others wait for."""
    return passed_revision(release), release.status.build


def _source_key(release: Release) -> list[str]:
    return [object_key(release.spec.source.name, release.metadata.namespace)] if release.spec.source else []
