"""Deletes a replica set's works: on deselected clusters, duplicates, and all of them when it is deleted.

Caches only suggest what to delete. The API server confirms it first, and refuses each deletion if the work has
changed since it was read.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from muster.api.cluster import CLUSTERS
from muster.api.meta import Document
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS, ManifestWorkReplicaSet
from muster.api.work import WORK_SUMMARIES, WORKS, DeleteOption, WorkSummary
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.hub.replicasets.delivery import WorksByCluster
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import PlacementSelection, placement_id
from muster.works.health import judge
from muster.works.orphaning import awaits_agent, orphans_all, rules_in, widened
from muster.works.refusals import WriteRefusals
from muster.works.restored import keep_hold
from muster.works.template import WorkTemplate
from muster.works.writer import WorkChange, WorkWriter

RemainingWorks = dict[str, str]  # By cluster: why its work has not been deleted.


class WorkRemover:
    """For one replica set."""

    def __init__(self, hub: Manager, decisions: SelectionReader) -> None:
        self._refusals = WriteRefusals()
        self._unconfirmed = (
            False  # The API server's decisions were not settled, although the cached ones were.
        )
        self._writer = WorkWriter.through(hub.informers.of(WORK_SUMMARIES))
        self._client, self._decisions, self._clusters = hub.client, decisions, hub.informers.of(CLUSTERS)

    def recheck(self) -> float | None:
        """Seconds until a retry that no watch event would trigger."""
        return STABLE_SECONDS if self._unconfirmed else self._refusals.recheck()

    async def remove_deselected(
        self,
        replica_set: ManifestWorkReplicaSet,
        selections: Sequence[PlacementSelection],
        works: WorksByCluster,
        is_unchanged: Callable[[], bool],
    ) -> RemainingWorks:
        namespace, self._unconfirmed = replica_set.metadata.namespace, False
        deselected = [
            name for name in works if not any(name in selection.clusters for selection in selections)
        ]
        if not all(selection.settled for selection in selections):
            self._refusals.keep_only(())
            return dict.fromkeys(deselected, "kept until every Placement is settled")
        # A denied cluster keeps its works. Those of a cluster that is being removed are deleted by its removal.
        unaccepted = {
            name for name in deselected if (cluster := self._clusters.get(name)) and not cluster.takes_work
        }
        unwanted = [work for name in deselected if name not in unaccepted for work in works[name]]
        due = self._needing_request(replica_set, unwanted)
        if due and await self._confirm_unchanged(replica_set):
            live = await map_concurrently(
                lambda selection: self._decisions.confirm(selection.placement, namespace), selections
            )
            self._unconfirmed = not all(selection.settled for selection in live)
            placement_ids = {placement_id(selection.placement, namespace) for selection in selections}

            def allowed(cluster: str) -> bool:
                return (
                    not self._unconfirmed
                    and not any(cluster in selection.clusters for selection in live)
                    and is_unchanged()
                    and not placement_ids & self._decisions.placements_selecting(cluster)
                )

            await self._remove(replica_set, due, allowed, "its cluster was deselected")
        return self._explain(unwanted) | dict.fromkeys(unaccepted, "kept while the hub does not accept it")

    async def remove_duplicates(
        self, replica_set: ManifestWorkReplicaSet, template: WorkTemplate, works: WorksByCluster
    ) -> None:
        """A duplicate is deleted once it and the first work have applied the same spec, and so share every object."""

        def has_applied(work: WorkSummary) -> bool:
            return not work.deleting and template.matches(work) and judge(work).applied

        async def remove(copies: Sequence[WorkSummary]) -> None:
            first, duplicates = copies[0], list(filter(has_applied, copies[1:]))
            if duplicates and has_applied(first) and self._takes_work(first):
                live = await self._client.find(WORK_SUMMARIES, first.name, first.metadata.namespace)
                if (
                    live
                    and has_applied(live)
                    and live.metadata.labels.get(REPLICA_SET_LABEL) == replica_set.label
                ):
                    for work in duplicates:
                        await self._writer.delete(work, f"it duplicates {first.name}")

        await map_concurrently(remove, [copies for copies in works.values() if len(copies) > 1])

    async def remove_all(
        self, replica_set: ManifestWorkReplicaSet, works: Sequence[WorkSummary]
    ) -> RemainingWorks:
        """For a replica set that is being deleted. An empty result means that its finalizer can be removed."""
        foreground = replica_set.spec is not None and replica_set.spec.cascade_deletion_policy == "Foreground"
        if not any(foreground or not work.deleting for work in works):
            # The cache may lack the most recently created works, and nothing would delete them later.
            labels = f"{REPLICA_SET_LABEL}={replica_set.label}"
            works = await self._client.list(WORK_SUMMARIES, labels=labels)
        due = self._needing_request(replica_set, works)
        if due and await self._confirm_unchanged(replica_set):
            await self._remove(replica_set, due, lambda _: True, "its replica set was deleted")
        return self._explain([work for work in works if foreground or not work.deleting])

    async def _confirm_unchanged(self, replica_set: ManifestWorkReplicaSet) -> bool:
        """Whether the API server has the cached replica set, at the same generation."""
        meta = replica_set.metadata
        live = await self._client.find(REPLICA_SETS, meta.name, meta.namespace)
        return (
            live is not None and live.metadata.uid == meta.uid and live.metadata.generation == meta.generation
        )

    def _takes_work(self, work: WorkSummary) -> bool:
        cluster = self._clusters.get(work.metadata.namespace)
        return cluster is not None and cluster.takes_work

    def _needing_request(
        self, replica_set: ManifestWorkReplicaSet, works: Collection[WorkSummary]
    ) -> list[WorkSummary]:
        """The works that can be deleted now, or whose deleteOption can be updated now."""

        def needs_request(work: WorkSummary) -> bool:
            if _final_delete_option(replica_set, work) == work.spec.delete_option:
                return not _awaits_orphaning(work)
            return self._takes_work(work)

        due = [work for work in works if not work.deleting and needs_request(work)]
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
            # The rollout may not have brought an edit of deleteOption to this cluster, and now never will.
            option = _final_delete_option(replica_set, work)
            if option == work.spec.delete_option:
                await self._writer.delete(work, why)
            else:
                live = await self._client.get(WORKS.seen_as(Document), work.name, work.metadata.namespace)
                await self._writer.update(
                    work,
                    WorkChange(
                        live.json().get("spec", {}) | {"deleteOption": option}, annotations=keep_hold(work)
                    ),
                )

        async def attempt(work: WorkSummary) -> None:
            if allowed(work.metadata.namespace):
                await self._refusals.attempt(work.metadata.namespace, partial(advance, work))

        await map_concurrently(attempt, works)

    def _explain(self, works: Collection[WorkSummary]) -> RemainingWorks:
        def cause(work: WorkSummary) -> str:
            if refusal := self._refusals.get(work.metadata.namespace):
                return refusal.cause
            if work.deleting:
                return "its agent is removing the work"
            if _awaits_orphaning(work):
                return "its agent has not confirmed which objects to orphan"
            return "its work is to be deleted" if self._takes_work(work) else "the hub does not accept it"

        return {work.metadata.namespace: cause(work) for work in works}


def _awaits_orphaning(work: WorkSummary) -> bool:
    option = work.spec.delete_option
    return bool(orphans_all(option) or rules_in(option)) and awaits_agent(work)


def _final_delete_option(replica_set: ManifestWorkReplicaSet, work: WorkSummary) -> DeleteOption | None:
    wanted = replica_set.spec.manifest_work_template.delete_option if replica_set.spec else None
    return widened(work.spec.delete_option, wanted)
