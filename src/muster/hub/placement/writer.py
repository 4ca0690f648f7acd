"""Writing a placement's decisions and status. Every update is conditional on the version that was read."""

from collections.abc import Sequence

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
from muster.kube.patch import difference
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.pages import Entry, Page, clusters_in, entries_of, write_order

SOURCE = "placement-controller"
MAX_NOTE = 1000


class Writer:
    def __init__(self, hub: Manager) -> None:
        self._events = hub.events
        self._placements, self._decisions = hub.informers.of(PLACEMENTS), hub.informers.of(DECISIONS)

    async def decisions(
        self,
        placement: Placement,
        stored: Sequence[PlacementDecision],
        pages: Sequence[Page],
        group_size: str,
        *,
        warning: bool,
    ) -> None:
        """Stops at the first failure, so nothing is let go on the strength of a write that did not happen."""
        known = {one.name: one for one in stored}

        async def write(page: Page) -> None:
            decision = await self._label(placement, known.get(page.name), page, group_size)
            if entries_of(decision) != page.entries:
                decision = await self._fill(decision, page.entries)
                self._record_update(placement, page, warning)
            known[page.name] = decision

        async def delete(decision: PlacementDecision) -> None:
            kept: PlacementDecision | None = decision
            if not decision.deleting:
                kept = await self._decisions.delete(decision, unchanged=True)
                self._record(placement, "DecisionDelete", f"Decision {decision.name} is deleted")
            if kept and kept.status.decisions:  # Someone's finalizer holds it, and consumers still read it.
                await self._fill(kept, ())

        for writes in write_order(placement.name, {x.name: clusters_in([x]) for x in stored}, pages):
            await map_concurrently(write, writes)
        await map_concurrently(delete, [known[name] for name in known.keys() - {page.name for page in pages}])

    async def status(self, placement: Placement, status: PlacementStatus) -> None:
        if patch := difference(placement.status, status):
            # The model leaves a zero out, but clients wait for one.
            patch["numberOfSelectedClusters"] = status.number_of_selected_clusters
            await self._placements.update(placement, {"status": patch}, "status")

    async def _label(
        self, placement: Placement, decision: PlacementDecision | None, page: Page, group_size: str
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
            self._record(placement, "DecisionCreate", f"Decision {page.name} is created")
            return decision
        meta = decision.metadata
        if not any(one.uid == placement.metadata.uid for one in meta.owner_references):
            # After a restore or a re-creation the former owner is gone, and the garbage collector would follow.
            others: list[OwnerReference] = [one for one in meta.owner_references if not one.controller]
            metadata["ownerReferences"] = [*others, *owner_references]
        elif labels.items() <= meta.labels.items() and annotations.items() <= meta.annotations.items():
            return decision
        return await self._decisions.update(decision, {"metadata": metadata})

    async def _fill(self, decision: PlacementDecision, entries: Sequence[Entry]) -> PlacementDecision:
        status = {"decisions": [Decision(name, "", score) for name, score in entries]}
        return await self._decisions.update(decision, {"status": status}, "status")

    def _record_update(self, placement: Placement, page: Page, warning: bool) -> None:
        note = f"Decision {page.name} is updated{'; expired scores counted as 0' if warning else ''}"
        self._record(placement, "DecisionUpdate", note, warning)
        if totals := "".join(f"{name}:{score} " for name, score in sorted(page.entries) if score is not None):
            self._record(placement, "ScoreUpdate", totals[:MAX_NOTE] + "......" * (len(totals) > MAX_NOTE))

    def _record(self, placement: Placement, reason: str, note: str, warning: bool = False) -> None:
        self._events.record(SOURCE, PLACEMENTS, placement, reason, note, warning=warning, action=f"{reason}d")
