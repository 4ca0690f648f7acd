"""Every write to a release's works on one cluster. Each is worked out from the works as the API server has them."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.cluster_release import ClusterRelease
from muster.api.content import LARGE
from muster.api.kept import DELETE_DATA, KeptObjects
from muster.api.meta import Document, Json, Object
from muster.api.reasons import release as reasons
from muster.api.release import (
    GROUP,
    PAUSED,
    REPLACE,
    RETAINED,
    REVISION_TIME,
    TAKES_OVER,
    WORK_PAUSED,
    Release,
    Step,
)
from muster.api.rollback import ROLLBACK
from muster.api.work import APPLIED, DEFAULT_STRATEGY, KEEP_ADOPTED, WORKS, WorkSummary
from muster.hub.piece_store import PieceStore
from muster.hub.releases.conflicts import refuse_conflicts
from muster.hub.releases.revision_state import RevisionState
from muster.hub.releases.work_reader import read_whole
from muster.hub.unchecked import UncheckedList
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.manifests.identity import Identity, identity
from muster.releases import stamps
from muster.releases.deletion_policy import deletion_settings
from muster.releases.health_rules import rule_configs
from muster.releases.kept import left_unchecked
from muster.releases.pausing import is_paused, pause_change
from muster.releases.release_work import ReleaseWork
from muster.releases.retention import is_undoing, sparing_hooks, to_retain
from muster.releases.stamps import FORMAT, LEAVING, Stamp
from muster.releases.variants import runs_programs
from muster.releases.write_order import next_writes
from muster.runtime.informer import Informer
from muster.works import layout, stored_content
from muster.works.orphaning import awaits_agent
from muster.works.reports import apply_failures, current_conditions, has_built_in_health
from muster.works.sealer import Sealer
from muster.works.sealing import NOT_JOINED, SEALED_TO, has_secrets, has_values, key_id_of
from muster.works.split import split
from muster.works.teams import executor_for, first_outside
from muster.works.writer import Owner, Refused, WorkChange, WorkWriter, stamp_time

# OCM's agent retries a failed manifest when a label changes, and otherwise only after up to 1,000 s.
RETRIED = f"{GROUP}/retried"
_WHOLE = WORKS.seen_as(Document)

# By cluster. Two releases must not both find an object unclaimed.
Locks = WeakValueDictionary[str, asyncio.Lock]


@dataclass(frozen=True)
class PendingWrite:
    """The action of one cluster's step."""

    revision: RevisionState
    cluster: ManagedCluster
    step: Step
    wave: int
    good: tuple[int, ...]  # The cluster's last good revisions, for the stamp.
    to_last_good: bool  # The revision has the content that the cluster would be rolled back to.
    revision_time: str
    rollback: bool
    failed: int = 0
    failure: str = ""
    record: ClusterRelease | None = None
    test: bool = False  # The cluster's wave requires the tests.
    spares_retained: bool = False


def versions(objects: Sequence[Object]) -> list[str]:
    return sorted(obj.metadata.resource_version for obj in objects)


class ReleaseWriter:
    def __init__(
        self,
        works: Informer[WorkSummary],
        kept: Informer[KeptObjects],
        locks: Locks,
        sealer: Sealer,
        pieces: PieceStore,
        release: Release,
        still_wanted: Callable[[], bool],
    ) -> None:
        self._works, self._kept, self._locks, self._sealer = works, kept, locks, sealer
        self._client, self._writer, self._pieces = works.client, WorkWriter.through(works), pieces
        self._release, self._still_wanted = release, still_wanted
        self._identity = release.name, release.metadata.namespace
        self._base = stamps.base_name(*self._identity)

    async def act(self, write: PendingWrite, works: Sequence[WorkSummary]) -> None:
        """`works` are the cluster's, as they were judged."""
        async with self._locks.setdefault(write.cluster.name, asyncio.Lock()):
            if write.step == "Recording":
                await self._record(write, works)
            elif self._still_wanted():
                await self._deliver(write)

    async def _record(self, write: PendingWrite, works: Sequence[WorkSummary]) -> None:
        for work in works:
            if (stamp := stamps.valid_stamp(work)) and not stamp.verified:
                stamp = replace(stamp, good=write.good, verified=True)
                await self._writer.update(work, WorkChange(stamp=stamp, untracked=bool(work.spec.pieces)))

    async def _deliver(self, write: PendingWrite) -> None:
        """Makes the writes that are possible now, and notes in the revision what the others wait for."""
        revision, cluster = write.revision, write.cluster
        cached = self._works.by_namespace()[cluster.name]
        others = [work for work in cached if stamps.owner_of(work) != [self._release.key]]
        digest, wanted, content = await revision.desired(cluster, write.record)
        # Should the cache lack a work, its creation fails.
        live = await self._read(cluster.name) if len(others) < len(cached) else {}
        undoing = write.to_last_good and is_undoing(live.values(), revision.number, write.good)
        retained = to_retain(live, set(map(identity, wanted)))
        if write.step == "Pruning" or undoing:
            spared = {which for work in live.values() for which in work.retained if write.spares_retained}
            retained = {which: manifest for which, manifest in retained.items() if which in spared}
        if write.step != "Pruning" and not any(work.has(revision.number, digest) for work in live.values()):
            retained |= {identity(manifest): manifest for manifest in content.leftovers}
        retained = sparing_hooks(retained, content.hooks)
        plurals = {k: v for work in live.values() for k, v in work.plurals.items()}
        plurals |= content.plural_by_kind()

        key_id, sent = key_id_of(cluster), [x for work in live.values() for x in work.manifests]
        if key_id is None and has_secrets(wanted):
            seen = versions([cluster, *(work.document for work in live.values())])
            return revision.note_wait(cluster.name, write.step, seen, NOT_JOINED)
        wanted = await self._sealer.seal(wanted, cluster, sent)
        retained = dict(zip(retained, await self._sealer.seal([*retained.values()], cluster), strict=True))
        secrets = {identity(manifest) for manifest in wanted if has_values(manifest)}

        def sealed_to(number: int) -> str | None:
            return key_id if secrets.intersection(objects.get(number, ())) else None

        before = {number: work.objects for number, work in live.items() if not work.document.deleting}
        apart, above = runs_programs(wanted), max(live, default=0)
        parts = split(
            [*wanted, *retained.values()],
            before,
            separate_custom=apart,
            highest_used=above,
            part_bytes=stored_content.part_bytes_for(cluster),
        )
        objects = {number: list(map(identity, part)) for number, part in parts.items()}
        numbers = tuple(sorted(parts))

        def is_current(number: int, work: ReleaseWork) -> bool:
            stamped = (
                work.has(revision.number, digest) and work.stamp and (work.stamp.format, work.stamp.parts)
            )
            same = (
                before.get(number) == objects.get(number) and work.retained == retained.keys() & work.objects
            )
            has_key = work.document.metadata.annotations.get(SEALED_TO) == sealed_to(number)
            return (
                stamped == (FORMAT, numbers)
                and same
                and has_key
                and not revision.needs_rewriting(work.summary, cluster)
            )

        writes = next_writes(
            {n: work.state(current=is_current(n, work)) for n, work in live.items()}, objects
        )
        if writes.write:
            if (team := revision.settings.team) and (cause := first_outside(team, wanted)):
                raise Refused(cause, reason=reasons.OUTSIDE_TEAM)
            await refuse_conflicts(self._client, self._sealer, wanted, sent, plurals, others)
        staying = {which for part in objects.values() for which in part}
        unchecked = UncheckedList(self._kept, *self._identity, cluster.name)
        leaving = [live[number] for number in (*writes.write, *writes.delete) if number in live]
        await unchecked.add([kept for work in leaving for kept in left_unchecked(work, staying)])
        for number, moving in writes.freeze.items():
            await self._freeze(live[number], moving, plurals)
        verified = any(
            work.has(revision.number, digest) and work.stamp and work.stamp.verified for work in live.values()
        )
        stamp = Stamp(
            FORMAT, revision.number, digest, 0, stamp_time(), numbers, write.wave, revision.settings.deletion
        )
        stamp = replace(stamp, good=write.good, verified=verified, failed=write.failed, failure=write.failure)
        for number in sorted(writes.write):
            await self._write_part(
                write,
                number,
                parts[number],
                retained,
                plurals,
                live.get(number),
                stamp,
                content.made_namespace,
                sealed_to(number),
            )
        for number in writes.delete:
            await self._delete(live[number], "the revision has none of its objects")
        await unchecked.remove({which for number in writes.write for which in objects[number]})

        idle = not (writes.write or writes.delete)
        seen = versions([cluster, *(work.document for work in live.values())]) if idle else []
        return revision.note_wait(cluster.name, write.step, seen, writes.waiting or "it is being sent")

    async def _write_part(
        self,
        write: PendingWrite,
        number: int,
        manifests: Sequence[Json],
        retained: Collection[Identity],
        plurals: layout.Plurals,
        old: ReleaseWork | None,
        stamp: Stamp,
        made_namespace: str,
        sealed_to: str | None,
    ) -> None:
        settings, objects = write.revision.settings, list(map(identity, manifests))
        ordinals = [ordinal for ordinal, which in enumerate(objects) if which in retained]
        configs = [
            *(layout.create_only_config(objects[ordinal], plurals) for ordinal in ordinals),
            *rule_configs(settings.health_rules, manifests, plurals),
            *layout.manifest_configs(manifests, plurals, with_health_rules=True),
        ]
        spec, annotations = deletion_settings(
            manifests, configs, settings.deletion, old, plurals, made_namespace
        )
        whole = spec | {"workload": {"manifests": list(map(layout.as_stored, manifests))}}
        spec = await self._pieces.stored(whole, write.cluster)
        if settings.team:
            spec["executor"] = msgspec.to_builtins(executor_for(settings.team.name))
        annotations |= {
            DEFAULT_STRATEGY: "ServerSideApply",
            LARGE: "true" if spec is whole and stored_content.is_large(manifests) else None,
            REPLACE: "true" if settings.replace else None,
            RETAINED: ",".join(map(str, ordinals)) or None,
            REVISION_TIME: write.revision_time,
            ROLLBACK: "true" if write.rollback else None,
            PAUSED: None,
            SEALED_TO: sealed_to,
            TAKES_OVER: "true" if settings.take_over else None,
        }
        if settings.take_over:
            annotations[KEEP_ADOPTED] = None
        stamp = replace(stamp, objects=stamps.inventory(objects), retained=len(ordinals))
        if old:
            await self._update(old, spec, annotations, stamp)
        else:
            owner = Owner(self._release.key, lambda work: "".join(stamps.owner_of(work)), "`muster apply`")
            change = WorkChange(_without_none(spec), stamps.labels_for(*self._identity), annotations, stamp)
            await self._writer.create(layout.work_name(self._base, number), write.cluster.name, change, owner)

    async def freeze_hooks(self, cluster: str, works: Sequence[WorkSummary], hooks: Sequence[Json]) -> None:
        """Keeps a work that has a hook's object as an ordinary one from writing its old manifest over the hook."""
        identities = set(map(identity, hooks))
        checksums = set(map(stamps.checksum, identities))
        if any(not (stamp := stamps.last_stamp(work)) or stamp.may_hold(checksums) for work in works):
            for work in (await self._read(cluster)).values():
                await self._freeze(work, sorted(identities & set(work.objects)), work.plurals)

    async def hand_over(self, cluster: str) -> None:
        """Stops writing the objects, so that another release can change them while this one keeps them."""
        for work in (await self._read(cluster)).values():
            if self._still_wanted():
                await self._freeze(work, work.objects, work.plurals)

    async def set_paused(self, cluster: str) -> None:
        paused = self._release.is_paused_on(cluster)
        for work in map(ReleaseWork, (await self._list(cluster)).values()):  # It needs no stored content.
            if is_paused(work.document) != paused and not work.document.deleting and self._still_wanted():
                await self._writer.update(
                    WorkSummary(work.document.metadata), pause_change(work, stamp_time(), paused=paused)
                )

    async def remove(self, cluster: str, why: str) -> tuple[list[str], str]:
        """Takes the next steps in removing the release. Returns the works' versions, and what the rest waits for."""
        live, policy, delete_data = (
            await self._read(cluster),
            self._release.spec.deletion,
            self._release.deletes_data,
        )
        seen = versions([work.document for work in live.values()])
        staying = [work for work in live.values() if not work.work.deleting]
        if not self._still_wanted():
            return [], ""
        unprepared = [
            work
            for work in staying
            if not work.stamp
            or (work.stamp.format, work.stamp.deletion) != (FORMAT, policy)
            or (DELETE_DATA in work.document.metadata.annotations) != delete_data
            or (len(live) > 1 and work.stamp.digest != LEAVING)
        ]
        for work in unprepared:
            configs = work.spec.get("manifestConfigs") or []
            spec, annotations = deletion_settings(
                work.manifests, configs, policy, work, work.plurals, delete_data=delete_data
            )
            stamp = replace(
                work.stamp or Stamp(FORMAT, 0, "", 0, 0), format=FORMAT, digest=LEAVING, deletion=policy
            )
            await self._update(
                work, spec, annotations, replace(stamp, objects=stamps.inventory(work.objects))
            )
        special = policy != "Own" or delete_data
        if unprepared or any(_awaits_agent(work, special=special) for work in staying):
            return seen, "its agent has yet to learn which objects to leave in place"
        writes = next_writes({number: work.state(current=False) for number, work in live.items()}, {})
        left = [kept for number in writes.delete for kept in left_unchecked(live[number], ())]
        await UncheckedList(self._kept, *self._identity, cluster).add(left)
        for number in writes.delete:
            await self._delete(live[number], why)
        return seen, writes.waiting or "its agent is removing it"

    async def _read(self, cluster: str) -> dict[int, ReleaseWork]:
        return {
            number: await read_whole(self._client, self._release, x)
            for number, x in (await self._list(cluster)).items()
        }

    async def _list(self, cluster: str) -> dict[int, Document]:
        found = await self._client.list(_WHOLE, cluster, labels=stamps.selector_for(*self._identity))
        if newer := next(filter(stamps.is_from_newer, found), None):
            raise Refused(f"the work {newer.name} was written by a newer Muster; upgrade the hub")
        return {number: work for work in found if (number := layout.part_number(self._base, work.name))}

    async def _update(
        self, old: ReleaseWork, spec: Json, annotations: Mapping[str, str | None], stamp: Stamp
    ) -> None:
        spec = old.with_settings(spec)
        changed, labels = bool(difference(old.stored_spec, spec)), stamps.labels_for(*self._identity)
        if retried := not changed and bool(apply_failures(old.work)):
            labels[RETRIED] = str(stamp.revision)
        is_stored = any(map(stored_content.is_reference, spec["workload"]["manifests"]))
        change = WorkChange(spec if changed else None, labels, annotations, stamp, untracked=is_stored)
        written = await self._writer.update(WorkSummary(old.document.metadata), change)
        if retried and has_built_in_health(old.work):
            # The generation stays, so the last failure would pass for this attempt's. Muster's agent reports again.
            others = [x for x in old.document.json()["status"]["conditions"] if x["type"] != APPLIED]
            with suppress(Conflict):  # It has done so already.
                await self._works.update(written, {"status": {"conditions": others}}, "status")

    async def _freeze(self, old: ReleaseWork, moving: Sequence[Identity], plurals: layout.Plurals) -> None:
        configs = old.spec.get("manifestConfigs") or []
        if added := [
            x for which in moving if (x := layout.create_only_config(which, plurals)) not in configs
        ]:
            change = WorkChange(old.with_settings({"manifestConfigs": added + configs}))
            await self._writer.update(WorkSummary(old.document.metadata), change)

    async def _delete(self, work: ReleaseWork, why: str) -> None:
        if self._still_wanted():
            await self._writer.delete(work.document, why)


def _awaits_agent(work: ReleaseWork, *, special: bool) -> bool:
    """A paused agent applies nothing, but it is Muster's, which reads the settings as it deletes."""
    matters = special or bool(work.spec.get("deleteOption"))
    return matters and awaits_agent(work.work) and WORK_PAUSED not in current_conditions(work.work)


def _without_none(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
