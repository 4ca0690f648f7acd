"""Writes a placement's decisions and status. Every update is conditional on the version that was read."""

import asyncio
from collections.abc import Sequence
from weakref import WeakValueDictionary

from muster.api.meta import Json, OwnerReference
from muster.api.placement import (
    DECISIONS,
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    GROUP_SIZE_ANNOTATION,
    PLACEMENT_LABEL,
    PLACEMENTS,
    Decision,
    Placement,
    PlacementDecision,
    PlacementStatus,
    placement_label,
)
from muster.api.reasons import placement as reasons
from muster.kube.patch import difference
from muster.runtime.cpu import CpuJob
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.pages import DecisionEntry, DecisionPage, clusters_in, entries_of, write_order

EVENT_SOURCE = "placement-controller"
MAX_EVENT_NOTE = 1000
WRITES_PER_NAMESPACE = (
    24  # At a time. The client makes 32 requests at a time, so others never queue behind these.
)


class PlacementWriter:
    def __init__(self, hub: Manager) -> None:
        self._events = hub.events
        self._placements, self._decisions = hub.informers.of(PLACEMENTS), hub.informers.of(DECISIONS)
        self._slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()  # By namespace.

    async def write_decisions(
        self,
        placement: Placement,
        stored: Sequence[PlacementDecision],
        pages: Sequence[DecisionPage],
        group_size: str,
        job: CpuJob,
        *,
        scores_expired: bool,
    ) -> None:
        """Stops at the first failure, so that no cluster leaves one page before another has it."""
        known = {decision.name: decision for decision in stored}
        slots = self._slots.setdefault(placement.metadata.namespace, asyncio.Semaphore(WRITES_PER_NAMESPACE))

        async def write(page: DecisionPage) -> None:
            async with slots:
                job.raise_if_abandoned()
                decision = await self._ensure_metadata(placement, known.get(page.name), page, group_size)
                if entries_of(decision) != page.entries:
                    decision = await self._write_entries(decision, page.entries)
                    self._record_update(placement, page, scores_expired)
            known[page.name] = decision

        async def delete(decision: PlacementDecision) -> None:
            remaining: PlacementDecision | None = decision
            if not decision.deleting:
                async with slots:
                    remaining = await self._decisions.delete(decision, unchanged=True)
                self._record_event(placement, reasons.DECISION_DELETE, f"Decision {decision.name} is deleted")
            if remaining and remaining.status.decisions:  # A finalizer keeps it, and consumers still read it.
                await self._write_entries(remaining, ())

        stored_clusters = {decision.name: clusters_in([decision]) for decision in stored}
        for writes in await job.compute(lambda: write_order(placement.name, stored_clusters, pages)):
            await map_concurrently(write, writes)
        await map_concurrently(delete, [known[name] for name in known.keys() - {page.name for page in pages}])

    async def write_status(self, placement: Placement, status: PlacementStatus) -> None:
        if patch := difference(placement.status, status):
            # The model omits a zero, but clients wait for one.
            patch["numberOfSelectedClusters"] = status.number_of_selected_clusters
            await self._placements.update(placement, {"status": patch}, "status")

    async def _ensure_metadata(
        self, placement: Placement, decision: PlacementDecision | None, page: DecisionPage, group_size: str
    ) -> PlacementDecision:
        labels = {
            PLACEMENT_LABEL: placement_label(placement.name),
            GROUP_INDEX_LABEL: str(page.group_index),
            GROUP_NAME_LABEL: page.group_name,
        }
        annotations = {GROUP_SIZE_ANNOTATION: group_size}
        metadata: Json = {"labels": labels, "annotations": annotations}
        owner = {"apiVersion": PLACEMENTS.api_version, "kind": PLACEMENTS.kind, "name": placement.name}
        owner_references = [
            owner | {"uid": placement.metadata.uid, "controller": True, "blockOwnerDeletion": True}
        ]
        if decision is None:
            metadata["ownerReferences"] = owner_references
            body = DECISIONS.body(page.name, placement.metadata.namespace, metadata)
            decision = await self._decisions.create(body)
            self._record_event(placement, reasons.DECISION_CREATE, f"Decision {page.name} is created")
            return decision
        meta = decision.metadata
        if not any(ref.uid == placement.metadata.uid for ref in meta.owner_references):
            # After a restore or a re-creation the former owner is gone, so the garbage collector would delete it.
            others: list[OwnerReference] = [ref for ref in meta.owner_references if not ref.controller]
            metadata["ownerReferences"] = [*others, *owner_references]
        elif labels.items() <= meta.labels.items() and annotations.items() <= meta.annotations.items():
            return decision
        return await self._decisions.update(decision, {"metadata": metadata})

    async def _write_entries(
        self, decision: PlacementDecision, entries: Sequence[DecisionEntry]
    ) -> PlacementDecision:
        status = {"decisions": [Decision(name, "", score) for name, score in entries]}
        return await self._decisions.update(decision, {"status": status}, "status")

    def _record_update(self, placement: Placement, page: DecisionPage, scores_expired: bool) -> None:
        note = f"Decision {page.name} is updated{'; expired scores counted as 0' if scores_expired else ''}"
        self._record_event(placement, reasons.DECISION_UPDATE, note, scores_expired)
        if totals := "".join(f"{name}:{score} " for name, score in sorted(page.entries) if score is not None):
            self._record_event(
                placement,
                reasons.SCORE_UPDATE,
                totals[:MAX_EVENT_NOTE] + "......" * (len(totals) > MAX_EVENT_NOTE),
            )

    def _record_event(self, placement: Placement, reason: str, note: str, warning: bool = False) -> None:
        action = f"{reason}d"  # The reason in the past tense, as in DecisionCreated.
        self._events.record(EVENT_SOURCE, PLACEMENTS, placement, reason, note, warning=warning, action=action)
