"""What a Placement has chosen, and how far that can be trusted, for every controller that follows one.

A selection is spread over several objects, so a reader can catch it half written. Deliver from `Decisions.of`;
delete only on a selection from `Decisions.confirm` that is `settled`.
"""

from asyncio import sleep
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from muster.api.conditions import find
from muster.api.meta import Condition, Object
from muster.api.placement import (
    DECISIONS,
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    MISCONFIGURED,
    PLACEMENT_LABEL,
    PLACEMENTS,
    SATISFIED,
    Placement,
    PlacementDecision,
    placement_label,
)
from muster.rollout.engine import Group
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

# OCM's scheduler shifts names from page to page, and between two of its writes a chosen cluster is in none
# although every count agrees. Its pages are believed only after they have stood still for this long.
STILL_SECONDS = 2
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
    if _judged_generation(placement) not in (0, placement.metadata.generation):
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


def _judged_generation(placement: Placement) -> int:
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


def _placement_of(page: PlacementDecision) -> list[PlacementId]:
    label = page.metadata.labels.get(PLACEMENT_LABEL)
    return [(page.metadata.namespace, label)] if label else []


def _members(page: PlacementDecision) -> list[str]:
    return [each.cluster_name for each in page.status.decisions]


def _versions(objects: Iterable[Object | None]) -> list[str]:
    return [each.metadata.resource_version for each in objects if each]


class Decisions:
    """Reads selections from the hub's shared caches, or from the API server."""

    def __init__(self, hub: Manager) -> None:
        self._client = hub.client
        self._placements = hub.informers.of(PLACEMENTS)
        self._pages = hub.informers.of(DECISIONS)
        self._by_placement = self._pages.index("followed placement", _placement_of)
        self._by_cluster = self._pages.index("followed cluster", _members)

    def wake(self, controller: Controller, keys: Callable[[PlacementId], Iterable[str]]) -> None:
        """Has the controller wait for the caches, and queue `keys` whenever a selection may have changed."""
        controller.watch(self._placements, lambda obj: keys(placement_id(obj.name, obj.metadata.namespace)))
        controller.watch(
            self._pages,
            lambda page: [key for each in _placement_of(page) for key in keys(each)],
            when=lambda page: (page.metadata.labels, page.deleting, _members(page)),  # Not on new scores.
        )

    def of(self, name: str, namespace: str) -> Selection:
        pages = self._by_placement[placement_id(name, namespace)]
        return read_selection(name, self._placements.get(name, namespace), pages)

    def choosing(self, cluster: str) -> set[PlacementId]:
        return {each for page in self._by_cluster[cluster] for each in _placement_of(page)}

    async def confirm(self, name: str, namespace: str) -> Selection:
        """The selection as the API server has it now."""
        placement, pages = await self._read(name, namespace)
        selection = read_selection(name, placement, pages)
        if placement and selection.settled and len(pages) > 1 and not _judged_generation(placement):
            await sleep(STILL_SECONDS)
            later, later_pages = await self._read(name, namespace)
            if _versions([later, *later_pages]) != _versions([placement, *pages]):
                return Selection(name, selection.groups, Doubt.INCOMPLETE)
        return selection

    async def _read(self, name: str, namespace: str) -> tuple[Placement | None, Sequence[PlacementDecision]]:
        # The Placement is read last, so that an edit or a deletion that the pages reflect is seen too.
        labels = f"{PLACEMENT_LABEL}={placement_label(name)}"
        pages = await self._client.list(DECISIONS, namespace, labels=labels)
        return await self._client.find(PLACEMENTS, name, namespace), pages
