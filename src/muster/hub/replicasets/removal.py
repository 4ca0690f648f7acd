"""Every deletion of a replica set's works, with the evidence that each needs.

Caches only suggest what to delete. The API server is asked before anything goes, and each deletion is refused
if the work has changed since it was looked at.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from muster.api.cluster import CLUSTERS
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS, ManifestWorkReplicaSet
from muster.api.work import WORK_SUMMARIES, DeleteOption, WorkSummary
from muster.hub.decisions import STILL_SECONDS, Decisions
from muster.hub.replicasets.delivery import Works
from muster.kube.patch import difference
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import Selection, placement_id
from muster.works.orphaning import awaits_agent, widened
from muster.works.refusals import Refusals
from muster.works.reports import true_conditions
from muster.works.template import Template
from muster.works.writer import WorkWriter


def awaits_orphaning(work: WorkSummary) -> bool:
    option = work.spec.delete_option
    orphans = option is not None and option.propagation_policy != "Foreground"
    return orphans and awaits_agent(work)


class Removal:
    """For one replica set. Its methods return why each cluster that they wanted to clear still has a work."""

    def __init__(self, hub: Manager, decisions: Decisions) -> None:
        self._refusals = Refusals()
        self._doubted = False
        self._writer = WorkWriter.through(hub.informers.of(WORK_SUMMARIES))
        self._client, self._decisions = hub.client, decisions
        self._works, self._clusters = hub.informers.of(WORK_SUMMARIES), hub.informers.of(CLUSTERS)

    def recheck(self) -> float | None:
        """Seconds until something is worth trying again, although no event may say so."""
        return STILL_SECONDS if self._doubted else self._refusals.recheck()

    async def of_unchosen(
        self,
        replica_set: ManifestWorkReplicaSet,
        selections: Sequence[Selection],
        works: Works,
        still_wanted: Callable[[], bool],
    ) -> dict[str, str]:
        namespace, self._doubted = replica_set.metadata.namespace, False
        unchosen = [name for name in works if not any(name in each.clusters for each in selections)]
        if not all(each.settled for each in selections):
            self._refusals.keep_only(())
            return dict.fromkeys(unchosen, "kept until every Placement is settled")
        # A denied cluster keeps what it has, and one that is leaving is cleared in order as it leaves.
        frozen = {name for name in unchosen if (found := self._clusters.get(name)) and not found.takes_work}
        unwanted = [work for name in unchosen if name not in frozen for work in works[name]]
        due = self._due(replica_set, unwanted)
        if due and await self._stands(replica_set):
            live = await map_concurrently(
                lambda x: self._decisions.confirm(x.placement, namespace), selections
            )
            self._doubted = not all(each.settled for each in live)
            followed = {placement_id(each.placement, namespace) for each in selections}

            def allowed(cluster: str) -> bool:
                return (
                    not self._doubted
                    and not any(cluster in each.clusters for each in live)
                    and still_wanted()
                    and not followed & self._decisions.choosing(cluster)
                )

            await self._remove(replica_set, due, allowed, "its cluster is no longer chosen")
        return self._causes(unwanted) | dict.fromkeys(frozen, "kept while the hub does not accept it")

    async def of_duplicates(
        self, replica_set: ManifestWorkReplicaSet, template: Template, works: Works
    ) -> None:
        """A duplicate goes once it and the work that stays have applied one spec, and so share every object."""

        def applied(work: WorkSummary | None) -> bool:
            return bool(
                work and not work.deleting and template.is_in(work) and "Applied" in true_conditions(work)
            )

        async def remove(same: Sequence[WorkSummary]) -> None:
            keeper, cluster = same[0], same[0].metadata.namespace
            found = self._clusters.get(cluster)
            duplicates = list(filter(applied, same[1:]))
            if duplicates and applied(keeper) and found and found.takes_work:
                live = await self._client.find(WORK_SUMMARIES, keeper.name, cluster)
                if (
                    live
                    and applied(live)
                    and live.metadata.labels.get(REPLICA_SET_LABEL) == replica_set.label
                ):
                    for work in duplicates:
                        await self._writer.delete(work, f"it duplicates {keeper.name}")

        await map_concurrently(remove, [same for same in works.values() if len(same) > 1])

    async def of_all(
        self, replica_set: ManifestWorkReplicaSet, works: Sequence[WorkSummary]
    ) -> dict[str, str]:
        """For a replica set that is being deleted. An empty result means that it may go."""
        waits = replica_set.spec is not None and replica_set.spec.cascade_deletion_policy == "Foreground"
        if not any(waits or not work.deleting for work in works):
            # The cache may not have the last works that were made, and nothing would remove them later.
            labels = f"{REPLICA_SET_LABEL}={replica_set.label}"
            works = await self._client.list(WORK_SUMMARIES, labels=labels)
        due = self._due(replica_set, works)
        if due and await self._stands(replica_set):
            await self._remove(replica_set, due, lambda _: True, "its replica set was deleted")
        return self._causes([work for work in works if waits or not work.deleting])

    async def _stands(self, replica_set: ManifestWorkReplicaSet) -> bool:
        """Whether the API server has this very replica set, saying what the cached one says."""
        meta = replica_set.metadata
        live = await self._client.find(REPLICA_SETS, meta.name, meta.namespace)
        return live is not None and (live.metadata.uid, live.metadata.generation) == (
            meta.uid,
            meta.generation,
        )

    def _due(self, replica_set: ManifestWorkReplicaSet, works: Collection[WorkSummary]) -> list[WorkSummary]:
        """Those for which there is a request to send."""

        def is_due(work: WorkSummary) -> bool:
            if _option_for(replica_set, work) == work.spec.delete_option:
                return not awaits_orphaning(work)
            cluster = self._clusters.get(work.metadata.namespace)
            return cluster is not None and cluster.takes_work

        due = [work for work in works if not work.deleting and is_due(work)]
        self._refusals.keep_only({work.metadata.namespace for work in due})
        return due

    async def _remove(
        self,
        replica_set: ManifestWorkReplicaSet,
        works: Sequence[WorkSummary],
        allowed: Callable[[str], bool],
        why: str,
    ) -> None:
        async def advance(work: WorkSummary) -> None:
            # The rollout may not have brought an edit of deleteOption this far, and now never will.
            option = _option_for(replica_set, work)
            if patch := difference(work.spec, replace(work.spec, delete_option=option)):
                await self._works.update(work, {"spec": patch})
            else:
                await self._writer.delete(work, why)

        async def attempt(work: WorkSummary) -> None:
            if allowed(work.metadata.namespace):
                await self._refusals.attempt(work.metadata.namespace, partial(advance, work))

        await map_concurrently(attempt, works)

    def _causes(self, works: Collection[WorkSummary]) -> dict[str, str]:
        def cause(work: WorkSummary) -> str:
            cluster = self._clusters.get(work.metadata.namespace)
            if refusal := self._refusals.get(work.metadata.namespace):
                return refusal.cause
            if work.deleting:
                return "its agent is removing the work"
            if awaits_orphaning(work):
                return "its agent has yet to learn which objects to leave in place"
            return (
                "its work is to be deleted"
                if cluster and cluster.takes_work
                else "the hub does not accept it"
            )

        return {work.metadata.namespace: cause(work) for work in works}


def _option_for(replica_set: ManifestWorkReplicaSet, work: WorkSummary) -> DeleteOption | None:
    wanted = replica_set.spec.manifest_work_template.delete_option if replica_set.spec else None
    return widened(work.spec.delete_option, wanted)
