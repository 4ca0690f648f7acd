"""Pure: what a Placement has selected, and how far that can be trusted.

A selection is spread over several objects, so a reader can catch it half written.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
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
from muster.rollout.engine import Group

# A mistyped set name or a missing binding empties a selection, and neither says that anything should go.
_UNBOUND = "NoIntersection", "NoManagedClusterSetBindings"

PlacementId = tuple[str, str]  # A namespace, and the value of the placement label.


class Doubt(Enum):
    MISSING = "does not exist"
    OUTDATED = "has not been scheduled since it was edited"
    INCOMPLETE = "has decisions that do not match its status yet"
    UNCONFIRMED = "has decisions that its status does not list"
    MISCONFIGURED = "is misconfigured"


@dataclass(frozen=True)
class Selection:
    placement: str
    groups: Sequence[Group] = ()
    doubt: Doubt | None = None
    detail: str = ""

    @cached_property
    def clusters(self) -> frozenset[str]:
        return frozenset(cluster for group in self.groups for cluster in group.clusters)

    @property
    def current(self) -> bool:
        """The clusters in it are wanted, though others may be too."""
        return self.doubt not in (Doubt.MISSING, Doubt.OUTDATED)

    @property
    def whole(self) -> bool:
        """No group is known to be missing, so a staged rollout cannot skip its canaries."""
        return self.current and self.doubt is not Doubt.INCOMPLETE

    @property
    def settled(self) -> bool:
        """A cluster that is not in it is not wanted."""
        return self.doubt is None

    @property
    def problem(self) -> str:
        """The doubt, for a status message."""
        if self.doubt is None:
            return ""
        return f"Placement {self.placement} {self.doubt.value}" + (f": {self.detail}" if self.detail else "")


def read_selection(name: str, placement: Placement | None, pages: Sequence[PlacementDecision]) -> Selection:
    if placement is None or placement.deleting:
        return Selection(name, doubt=Doubt.MISSING)
    groups = _groups(pages)
    doubt = _disagreement(placement, pages, groups)
    if placement.frozen:  # Someone else writes the decisions, and need not keep the status up.
        return Selection(name, groups, Doubt.UNCONFIRMED if doubt else None)
    if scheduled_generation(placement) not in (0, placement.metadata.generation):
        return Selection(name, groups, Doubt.OUTDATED)
    if mistake := _mistake(placement):
        # The last good decisions still stand, but only if all of them are there.
        whole = doubt is not Doubt.INCOMPLETE
        return Selection(name, groups if whole else (), Doubt.MISCONFIGURED, mistake.message.lstrip(":"))
    return Selection(name, groups, doubt)


def _mistake(placement: Placement) -> Condition | None:
    misconfigured = find(placement.status.conditions, MISCONFIGURED)
    if misconfigured and misconfigured.status == "True":
        return misconfigured
    satisfied = find(placement.status.conditions, SATISFIED)
    return satisfied if satisfied and satisfied.reason in _UNBOUND else None


def scheduled_generation(placement: Placement) -> int:
    """0 if the scheduler does not say."""
    return max((each.observed_generation for each in placement.status.conditions), default=0)


def _index(page: PlacementDecision) -> int | None:
    text = page.metadata.labels.get(GROUP_INDEX_LABEL, "")
    return int(text) if text.isdecimal() else None


def _groups(pages: Sequence[PlacementDecision]) -> list[Group]:
    members: dict[tuple[int, str], list[str]] = {}
    for page in pages:
        key = _index(page) or 0, page.metadata.labels.get(GROUP_NAME_LABEL, "")
        members.setdefault(key, []).extend(each.cluster_name for each in page.status.decisions)
    return [Group(index, name, sorted(set(names))) for (index, name), names in sorted(members.items())]


def _disagreement(
    placement: Placement, pages: Sequence[PlacementDecision], groups: Sequence[Group]
) -> Doubt | None:
    status = placement.status
    entries = Counter(each.cluster_name for page in pages for each in page.status.decisions)
    if not pages or any(page.deleting for page in pages) or entries.total() != len(entries):
        return Doubt.INCOMPLETE
    counted = len(entries) == status.number_of_selected_clusters
    if not status.decision_groups:  # A scheduler of the user's own may report the count alone.
        return Doubt.UNCONFIRMED if counted and entries else Doubt.INCOMPLETE
    listed = status.decision_groups
    listed_pages = {name: each.decision_group_index or 0 for each in listed for name in each.decisions}
    listed_groups = {(x.decision_group_index or 0, x.decision_group_name): x.cluster_count for x in listed}
    agreed = (
        counted
        and listed_pages == {page.name: _index(page) for page in pages}
        and listed_groups == {(group.index, group.name): len(group.clusters) for group in groups}
    )
    return None if agreed else Doubt.INCOMPLETE


def placement_id(name: str, namespace: str) -> PlacementId:
    return namespace, placement_label(name)
