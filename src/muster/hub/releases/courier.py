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
from muster.api.work import DEFAULT_STRATEGY, WORK_FINALIZER, WORK_SUMMARIES, WORKS, WorkSummary
from muster.hub.releases import stamps
from muster.hub.releases.edition import Edition
from muster.hub.releases.moves import next_moves
from muster.hub.releases.parts import Part
from muster.hub.releases.rivals import refuse_rivalry
from muster.hub.releases.stamps import LEAVING, Stamp
from muster.hub.releases.terms import deletion_terms
from muster.hub.releases.verdicts import is_musters
from muster.hub.replicasets.health import reported
from muster.hub.replicasets.refusals import Refused
from muster.hub.replicasets.writer import stamp_time
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.manifests import works as layout
from muster.manifests.split import Identity, identity, split
from muster.runtime import logs
from muster.runtime.informer import Informer

# OCM's agent tries a failed manifest again when a label changes, and otherwise only after up to 1,000 s.
RETRIED = f"{GROUP}/retried"
_WHOLE = WORKS.seen_as(Document)

# Two releases must not both find an object unclaimed.
Locks = WeakValueDictionary[str, asyncio.Lock]


def versions(works: Sequence[Object]) -> list[str]:
    return sorted(each.metadata.resource_version for each in works)


class Courier:
    def __init__(
        self, works: Informer[WorkSummary], locks: Locks, release: Release, still_wanted: Callable[[], bool]
    ) -> None:
        self._works, self._client, self._locks = works, works.client, locks
        self._release, self._still_wanted = release, still_wanted
        self._identity = release.name, release.metadata.namespace
        self._base = stamps.base_name(*self._identity)

    async def deliver(self, edition: Edition, cluster: ManagedCluster, wave: int) -> None:
        """Takes the next steps towards the edition, and notes in it what the remaining ones wait for."""
        async with self._locks.setdefault(cluster.name, asyncio.Lock()):
            if self._still_wanted():
                await self._deliver(edition, cluster, wave)

    async def _deliver(self, edition: Edition, cluster: ManagedCluster, wave: int) -> None:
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
        parts = split(manifests, before, apart=tailoring.variant.runs_programs, above=max(live, default=0))
        objects = {number: [identity(each) for each in part] for number, part in parts.items()}
        numbers = tuple(sorted(parts))

        def is_current(number: int, part: Part) -> bool:
            same = part.has(edition.number, digest) and part.stamp and part.stamp.parts == numbers
            return bool(same) and before.get(number) == objects.get(number)

        moves = next_moves({n: part.held(current=is_current(n, part)) for n, part in live.items()}, objects)
        if moves.write:
            had = {
                identity(each): layout.as_stored(each) for part in live.values() for each in part.manifests
            }
            changed = [each for each in manifests if had.get(identity(each)) != layout.as_stored(each)]
            await refuse_rivalry(self._client, changed, plurals, others)
        for number, leaving in moves.freeze.items():
            await self._freeze(live[number], leaving, plurals)
        for number in sorted(moves.write):
            configs, old = layout.configs(parts[number], plurals, judged=True), live.get(number)
            spec, notes = deletion_terms(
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
            spec, notes = deletion_terms(part.manifests, configs, policy, part, {})
            stamp = part.stamp or Stamp(1, 0, "", 0, 0)
            inventory = stamps.inventory(map(identity, part.manifests))
            await self._update(
                part, spec, notes, replace(stamp, digest=LEAVING, deletion=policy, objects=inventory)
            )
        if unmarked or any(_must_hear(part, policy) for part in staying):
            return seen, "its agent has yet to learn which objects to leave in place"
        moves = next_moves({number: part.held(current=False) for number, part in live.items()}, {})
        for number in moves.delete:
            await self._delete(live[number], why)
        return seen, moves.waiting or "its agent is removing it"

    async def _read(self, cluster: str) -> dict[int, Part]:
        found = await self._client.list(_WHOLE, cluster, labels=stamps.selector_for(*self._identity))
        if newer := next(filter(stamps.is_from_newer, found), None):
            raise Refused(f"the work {newer.name} was written by a newer Muster; upgrade the hub")
        return {number: Part(work) for work in found if (number := layout.part_number(self._base, work.name))}

    async def _create(self, cluster: str, number: int, spec: Json, notes: Json, stamp: Stamp) -> None:
        name = layout.work_name(self._base, number)
        metadata = {
            "labels": stamps.labels_for(*self._identity),
            "annotations": _set(notes) | stamp.annotation(),
        }
        try:
            await self._works.create(WORKS.body(name, cluster, metadata, spec=_set(spec)))
        except Conflict:
            found = await self._client.find(WORK_SUMMARIES, name, cluster)
            if found and not stamps.owner_of(found) and stamps.last_stamp(found):  # Ours, but for its labels.
                await self._works.update(found, {"metadata": {"labels": metadata["labels"]}})
            elif found and stamps.owner_of(found) != [self._release.key]:
                raise Refused(
                    f"a work named {name} is there already, and was not made by `muster apply`"
                ) from None
            raise

    async def _update(self, old: Part, spec: Json, notes: Json, stamp: Stamp) -> None:
        patch = difference(old.spec, _set(old.spec | spec))
        stamp = replace(stamp, generation=old.document.metadata.generation + bool(patch))
        labels, fresh = stamps.labels_for(*self._identity), reported(old.work)
        if retried := not patch and "Applied" in fresh and fresh["Applied"].status != "True":
            labels[RETRIED] = str(stamp.revision)
        metadata = {"labels": labels, "annotations": notes | stamp.annotation()}
        written = await self._works.update(
            WorkSummary(old.document.metadata), {"metadata": metadata, "spec": patch}
        )
        if written.metadata.generation != stamp.generation:  # The server made it what it already was.
            stamp = replace(stamp, generation=written.metadata.generation)
            await self._works.update(written, {"metadata": {"annotations": stamp.annotation()}})
        elif retried and is_musters(fresh.get("Progressing")):
            # The generation stays, so the last failure would pass for this attempt's. Our agent reports anew.
            others = [
                each for each in old.document.json()["status"]["conditions"] if each["type"] != "Applied"
            ]
            with suppress(Conflict):  # It has done so already.
                await self._works.update(written, {"status": {"conditions": others}}, "status")

    async def _freeze(self, old: Part, leaving: Sequence[Identity], plurals: layout.Plurals) -> None:
        configs = old.spec.get("manifestConfigs") or []
        if added := [x for each in leaving if (x := layout.create_only(each, plurals)) not in configs]:
            await self._works.update(
                WorkSummary(old.document.metadata), {"spec": {"manifestConfigs": added + configs}}
            )

    async def _delete(self, part: Part, why: str) -> None:
        if self._still_wanted():
            await self._works.delete(part.document, unchanged=True)
            logs.info("work deleted", work=part.document.key, release=self._release.key, why=why)


def _must_hear(part: Part, policy: str) -> bool:
    """An agent changes what a work owns only while applying it, so it must have seen the terms before deletion."""
    special = policy != "Own" or part.spec.get("deleteOption")
    return (
        bool(special)
        and WORK_FINALIZER in part.work.metadata.finalizers
        and "Applied" not in reported(part.work)
    )


def _set(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
