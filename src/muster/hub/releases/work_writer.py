"""Every write to a release's works on one cluster. Each is worked out from the works as the API server has them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.meta import Document, Json, Object
from muster.api.release import GROUP, REPLACE, Release
from muster.api.work import APPLIED, DEFAULT_STRATEGY, WORKS, WorkSummary
from muster.hub.releases.conflicts import refuse_conflicts
from muster.hub.releases.revision_state import RevisionState
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.manifests.identity import Identity, identity
from muster.releases import stamps
from muster.releases.deletion_policy import deletion_settings
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import LEAVING, Stamp
from muster.releases.write_order import next_writes
from muster.runtime.informer import Informer
from muster.works import layout
from muster.works.orphaning import awaits_agent
from muster.works.reports import apply_failures, has_built_in_health
from muster.works.split import split
from muster.works.writer import Owner, Refused, WorkChange, WorkWriter, stamp_time

# OCM's agent tries a failed manifest again when a label changes, and otherwise only after up to 1,000 s.
RETRIED = f"{GROUP}/retried"
_WHOLE = WORKS.seen_as(Document)

# Two releases must not both find an object unclaimed.
Locks = WeakValueDictionary[str, asyncio.Lock]


def versions(works: Sequence[Object]) -> list[str]:
    return sorted(each.metadata.resource_version for each in works)


class ReleaseWriter:
    def __init__(
        self, works: Informer[WorkSummary], locks: Locks, release: Release, still_wanted: Callable[[], bool]
    ) -> None:
        self._works, self._client, self._locks = works, works.client, locks
        self._writer = WorkWriter.through(works)
        self._release, self._still_wanted = release, still_wanted
        self._identity = release.name, release.metadata.namespace
        self._base = stamps.base_name(*self._identity)

    async def deliver(self, edition: RevisionState, cluster: ManagedCluster, wave: int) -> None:
        """Takes the next steps towards the edition, and notes in it what the remaining ones wait for."""
        async with self._locks.setdefault(cluster.name, asyncio.Lock()):
            if self._still_wanted():
                await self._deliver(edition, cluster, wave)

    async def _deliver(self, edition: RevisionState, cluster: ManagedCluster, wave: int) -> None:
        name, content = cluster.name, edition.variants.content
        cached = self._works.by_namespace()[name]
        others = [work for work in cached if stamps.owner_of(work) != [self._release.key]]
        # Should the cache lack a work, its creation fails.
        live = await self._read(name) if len(others) < len(cached) else {}
        tailoring, plurals = edition.variants.tailoring(cluster), content.plural_by_kind()
        manifests, digest = edition.variants.manifests(tailoring), edition.digest(tailoring)
        before = {
            n: [identity(x) for x in part.manifests] for n, part in live.items() if not part.document.deleting
        }
        parts = split(
            manifests,
            before,
            separate_custom=tailoring.variant.runs_programs,
            highest_used=max(live, default=0),
        )
        objects = {number: [identity(each) for each in part] for number, part in parts.items()}
        numbers = tuple(sorted(parts))

        def is_current(number: int, part: ReleaseWork) -> bool:
            same = part.has(edition.number, digest) and part.stamp and part.stamp.parts == numbers
            return bool(same) and before.get(number) == objects.get(number)

        moves = next_writes({n: part.held(current=is_current(n, part)) for n, part in live.items()}, objects)
        if moves.write:
            had = {
                identity(each): layout.as_stored(each) for part in live.values() for each in part.manifests
            }
            changed = [each for each in manifests if had.get(identity(each)) != layout.as_stored(each)]
            await refuse_conflicts(self._client, changed, plurals, others)
        for number, leaving in moves.freeze.items():
            await self._freeze(live[number], leaving, plurals)
        for number in sorted(moves.write):
            configs, old = (
                layout.manifest_configs(parts[number], plurals, with_health_rules=True),
                live.get(number),
            )
            spec, notes = deletion_settings(
                parts[number], configs, edition.deletion, old, plurals, content.made_namespace
            )
            spec["workload"] = {"manifests": [layout.as_stored(each) for each in parts[number]]}
            notes |= {DEFAULT_STRATEGY: "ServerSideApply", REPLACE: "true" if edition.replace else None}
            inventory = stamps.inventory(objects[number])
            stamp = Stamp(
                1, edition.number, digest, 1, stamp_time(), numbers, wave, edition.deletion, inventory
            )
            if old:
                await self._update(old, spec, notes, stamp)
            else:
                await self._create(name, number, spec, notes, stamp)
        for number in moves.delete:
            await self._delete(live[number], "the revision has none of its objects")
        since = edition.waits[name][2] if name in edition.waits else clock.now()
        # After an idle step, nothing is worth another try until the cluster or one of its works changes.
        idle = not (moves.write or moves.delete)
        seen = versions([cluster, *(part.document for part in live.values())]) if idle else []
        edition.waits[name] = seen, moves.waiting or "it is being sent", since

    async def withdraw(self, cluster: str, why: str) -> tuple[list[str], str]:
        """Takes the next steps in removing the release. Returns the works' versions, and what the rest waits for."""
        live, policy = await self._read(cluster), self._release.spec.deletion
        seen = versions([x.document for x in live.values()])
        staying = [x for x in live.values() if not x.work.deleting]
        if not self._still_wanted():
            return [], ""
        unmarked = [
            part
            for part in staying
            if not part.stamp
            or part.stamp.deletion != policy
            or (len(live) > 1 and part.stamp.digest != LEAVING)
        ]
        for part in unmarked:
            configs = part.spec.get("manifestConfigs") or []
            spec, notes = deletion_settings(part.manifests, configs, policy, part, {})
            stamp = part.stamp or Stamp(1, 0, "", 0, 0)
            inventory = stamps.inventory(map(identity, part.manifests))
            await self._update(
                part, spec, notes, replace(stamp, digest=LEAVING, deletion=policy, objects=inventory)
            )
        if unmarked or any(_must_hear(part, policy) for part in staying):
            return seen, "its agent has yet to learn which objects to leave in place"
        moves = next_writes({number: part.held(current=False) for number, part in live.items()}, {})
        for number in moves.delete:
            await self._delete(live[number], why)
        return seen, moves.waiting or "its agent is removing it"

    async def _read(self, cluster: str) -> dict[int, ReleaseWork]:
        found = await self._client.list(_WHOLE, cluster, labels=stamps.selector_for(*self._identity))
        if newer := next(filter(stamps.is_from_newer, found), None):
            raise Refused(f"the work {newer.name} was written by a newer Muster; upgrade the hub")
        return {
            number: ReleaseWork(work)
            for work in found
            if (number := layout.part_number(self._base, work.name))
        }

    async def _create(self, cluster: str, number: int, spec: Json, notes: Json, stamp: Stamp) -> None:
        owner = Owner(self._release.key, lambda work: "".join(stamps.owner_of(work)), "`muster apply`")
        change = WorkChange(_set(spec), stamps.labels_for(*self._identity), notes, stamp)
        await self._writer.create(layout.work_name(self._base, number), cluster, change, owner)

    async def _update(self, old: ReleaseWork, spec: Json, notes: Json, stamp: Stamp) -> None:
        spec = _set(old.spec | spec)
        changed = bool(difference(old.spec, spec))
        labels = stamps.labels_for(*self._identity)
        if retried := not changed and bool(apply_failures(old.work)):
            labels[RETRIED] = str(stamp.revision)
        change = WorkChange(spec if changed else None, labels, notes, stamp)
        written = await self._writer.update(WorkSummary(old.document.metadata), change)
        if retried and has_built_in_health(old.work):
            # The generation stays, so the last failure would pass for this attempt's. Our agent reports anew.
            others = [x for x in old.document.json()["status"]["conditions"] if x["type"] != APPLIED]
            with suppress(Conflict):  # It has done so already.
                await self._works.update(written, {"status": {"conditions": others}}, "status")

    async def _freeze(self, old: ReleaseWork, leaving: Sequence[Identity], plurals: layout.Plurals) -> None:
        configs = old.spec.get("manifestConfigs") or []
        if added := [
            x for which in leaving if (x := layout.create_only_config(which, plurals)) not in configs
        ]:
            change = WorkChange(old.spec | {"manifestConfigs": added + configs})
            await self._writer.update(WorkSummary(old.document.metadata), change)

    async def _delete(self, part: ReleaseWork, why: str) -> None:
        if self._still_wanted():
            await self._writer.delete(part.document, why)


def _must_hear(part: ReleaseWork, policy: str) -> bool:
    """An agent changes what a work owns only while applying it, so it must have seen the terms before deletion."""
    special = policy != "Own" or part.spec.get("deleteOption")
    return bool(special) and awaits_agent(part.work)


def _set(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
