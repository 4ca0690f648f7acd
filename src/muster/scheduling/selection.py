"""Reads what a Placement has selected, and checks whether that is safe to act on.

A selection is spread over several objects, so a reader can catch it half written.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from muster.api.conditions import find
from muster.api.meta import Condition
from muster.api.placement import (
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    MISCONFIGURED,
    SATISFIED,
    Placement,
    PlacementDecision,
    placement_label,
)
from muster.api.reasons import placement as reasons
from muster.rollout.engine import RolloutGroup
from muster.text import listed

# A mistyped set name or a missing binding empties a selection, and neither means that workloads should go.
_UNBOUND_REASONS = reasons.NO_INTERSECTION, reasons.NO_SET_BINDINGS

PlacementId = tuple[str, str]  # A namespace, and the value of the placement label.


class SelectionProblem(Enum):
    """Why a selection cannot be fully trusted. The value completes a sentence about the Placement."""

    MISSING = "does not exist"
    OUTDATED = "has not been scheduled since it was edited"
    INCOMPLETE = "has decisions that do not match its status yet"
    UNCONFIRMED = "has decisions that its status does not list"
    MISCONFIGURED = "is misconfigured"
    SETS_CHANGED = "has not been scheduled since its cluster sets changed"
    UNBOUND = "is not scheduled by the hub"


@dataclass(frozen=True)
class PlacementSelection:
    """A Placement's chosen clusters, as a consumer of its decisions reads them."""

    placement: str
    groups: Sequence[RolloutGroup] = ()
    doubt: SelectionProblem | None = None
    detail: str = ""
    # In its decisions, but in no set that is bound to its namespace. They are left out of `groups`.
    unbound: frozenset[str] = frozenset()

    @cached_property
    def clusters(self) -> frozenset[str]:
        return frozenset(cluster for group in self.groups for cluster in group.clusters)

    @property
    def current(self) -> bool:
        """Safe to deliver to: the clusters in it are wanted, though others may be too."""
        return self.doubt not in (SelectionProblem.MISSING, SelectionProblem.OUTDATED)

    @property
    def whole(self) -> bool:
        """Safe for a staged rollout: no group is known to be missing, so it cannot skip its canaries."""
        return self.current and self.doubt not in (SelectionProblem.INCOMPLETE, SelectionProblem.SETS_CHANGED)

    @property
    def settled(self) -> bool:
        """Safe to delete by: a cluster that is not in it is not wanted."""
        return self.doubt is None

    @property
    def problem(self) -> str:
        """Why it cannot be fully trusted, for a status message."""
        if self.doubt is None:
            return ""
        text = f"Placement {self.placement} {self.doubt.value}" + (f": {self.detail}" if self.detail else "")
        if not self.unbound:
            return text
        return f"{text}; nothing is delivered outside the namespace's bound sets: {listed(sorted(self.unbound), 3)}"

    def without_unbound(self, unbound: frozenset[str], *, frozen: bool) -> "PlacementSelection":
        """Nothing is delivered to these clusters. It is not settled, so nothing is deleted from them either."""
        if not unbound:
            return self
        groups = [
            RolloutGroup(group.index, group.name, [name for name in group.clusters if name not in unbound])
            for group in self.groups
        ]
        doubt = self.doubt or (SelectionProblem.UNBOUND if frozen else SelectionProblem.SETS_CHANGED)
        return replace(self, groups=groups, doubt=doubt, unbound=unbound)


def read_selection(
    name: str, placement: Placement | None, pages: Sequence[PlacementDecision]
) -> PlacementSelection:
    if placement is None or placement.deleting:
        return PlacementSelection(name, doubt=SelectionProblem.MISSING)
    groups = _read_groups(pages)
    doubt = _compare_with_status(placement, pages, groups)
    if placement.frozen:  # Someone else writes the decisions, and need not update the status.
        return PlacementSelection(name, groups, SelectionProblem.UNCONFIRMED if doubt else None)
    if scheduled_generation(placement) not in (0, placement.metadata.generation):
        return PlacementSelection(name, groups, SelectionProblem.OUTDATED)
    if misconfiguration := _misconfiguration(placement):
        # The last good decisions still count, but only if all of them are there.
        complete = doubt is not SelectionProblem.INCOMPLETE
        return PlacementSelection(
            name,
            groups if complete else (),
            SelectionProblem.MISCONFIGURED,
            misconfiguration.message.lstrip(":"),
        )
    return PlacementSelection(name, groups, doubt)


def _misconfiguration(placement: Placement) -> Condition | None:
    misconfigured = find(placement.status.conditions, MISCONFIGURED)
    if misconfigured and misconfigured.status == "True":
        return misconfigured
    satisfied = find(placement.status.conditions, SATISFIED)
    return satisfied if satisfied and satisfied.reason in _UNBOUND_REASONS else None


def scheduled_generation(placement: Placement) -> int:
    """The generation that the status describes, or 0 if the scheduler does not report it."""
    return max((condition.observed_generation for condition in placement.status.conditions), default=0)


def _group_index(page: PlacementDecision) -> int | None:
    text = page.metadata.labels.get(GROUP_INDEX_LABEL, "")
    return int(text) if text.isdecimal() else None


def _read_groups(pages: Sequence[PlacementDecision]) -> list[RolloutGroup]:
    members: dict[tuple[int, str], list[str]] = {}
    for page in pages:
        key = _group_index(page) or 0, page.metadata.labels.get(GROUP_NAME_LABEL, "")
        members.setdefault(key, []).extend(entry.cluster_name for entry in page.status.decisions)
    return [RolloutGroup(index, name, sorted(set(names))) for (index, name), names in sorted(members.items())]


def _compare_with_status(
    placement: Placement, pages: Sequence[PlacementDecision], groups: Sequence[RolloutGroup]
) -> SelectionProblem | None:
    status = placement.status
    entries = Counter(entry.cluster_name for page in pages for entry in page.status.decisions)
    if not pages or any(page.deleting for page in pages) or entries.total() != len(entries):
        return SelectionProblem.INCOMPLETE
    count_matches = len(entries) == status.number_of_selected_clusters
    if not status.decision_groups:  # A custom scheduler may report the count alone.
        return SelectionProblem.UNCONFIRMED if count_matches and entries else SelectionProblem.INCOMPLETE
    reported = status.decision_groups
    listed_pages = {name: group.decision_group_index or 0 for group in reported for name in group.decisions}
    listed_groups = {
        (group.decision_group_index or 0, group.decision_group_name): group.cluster_count
        for group in reported
    }
    matches = (
        count_matches
        and listed_pages == {page.name: _group_index(page) for page in pages}
        and listed_groups == {(group.index, group.name): len(group.clusters) for group in groups}
    )
    return None if matches else SelectionProblem.INCOMPLETE


def placement_id(name: str, namespace: str) -> PlacementId:
    return namespace, placement_label(name)
