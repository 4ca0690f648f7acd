"""Reads Placements' selections for the controllers that deliver to them.

A selection is spread over several objects, so a reader can catch it half written. Deliver from the cached one
(`of`); delete only by one from the API server (`confirm`) that is `settled`.

Decisions can outlast a binding: those of a frozen or misconfigured Placement do so for good. So they grant nothing by
themselves, and `of` leaves out the clusters that are in no set bound to the Placement's namespace.
"""

from collections.abc import Callable, Iterable, Sequence

from muster.api.cluster import ManagedCluster
from muster.api.meta import Object
from muster.api.placement import (
    DECISIONS,
    PLACEMENT_LABEL,
    PLACEMENTS,
    Placement,
    PlacementDecision,
    placement_label,
)
from muster.clock import sleep
from muster.hub.accidents import is_deselection_collateral
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.bound_sets import BoundSets
from muster.scheduling.selection import (
    PlacementId,
    PlacementSelection,
    SelectionProblem,
    placement_id,
    read_selection,
    scheduled_generation,
)

# OCM's scheduler shifts names from page to page, and between two of its writes a chosen cluster is in none
# although every count agrees. Its pages are trusted only after they have been unchanged for this long.
STABLE_SECONDS = 2


def _placement_of(page: PlacementDecision) -> list[PlacementId]:
    label = page.metadata.labels.get(PLACEMENT_LABEL)
    return [(page.metadata.namespace, label)] if label else []


def _cluster_names(page: PlacementDecision) -> list[str]:
    return [entry.cluster_name for entry in page.status.decisions]


def _versions(objects: Iterable[Object | None]) -> list[str]:
    return [obj.metadata.resource_version for obj in objects if obj]


class SelectionReader:
    """Reads selections from the hub's shared caches, or from the API server."""

    def __init__(self, hub: Manager) -> None:
        self._client = hub.client
        self._placements = hub.informers.of(PLACEMENTS)
        self._pages = hub.informers.of(DECISIONS)
        self._by_placement = self._pages.index("followed placement", _placement_of)
        self._by_cluster = self._pages.index("followed cluster", _cluster_names)
        self._bound = BoundSets(hub)

    def wake(self, controller: Controller, keys: Callable[[PlacementId], Iterable[str]]) -> None:
        """Makes the controller wait for the caches, and queue `keys` whenever a selection may have changed."""
        controller.watch(self._placements, lambda obj: keys(placement_id(obj.name, obj.metadata.namespace)))
        controller.watch(
            self._pages,
            lambda page: [key for placement in _placement_of(page) for key in keys(placement)],
            when=lambda page: (
                page.metadata.labels,
                page.deleting,
                _cluster_names(page),
            ),  # Not on new scores.
        )
        in_namespace = self._placements.by_namespace()
        bindings_of = self._bound.bindings.index("name", lambda binding: [binding.name])

        def keys_of_binding(binding: Object) -> list[str]:
            namespace = binding.metadata.namespace
            return [key for obj in in_namespace[namespace] for key in keys(placement_id(obj.name, namespace))]

        def cluster_changed(old: ManagedCluster | None, new: ManagedCluster | None) -> None:
            if old and new and old.metadata.labels != new.metadata.labels:
                for namespace, label in self.placements_selecting(new.name):
                    if self._bound.contain(namespace, old) != self._bound.contain(namespace, new):
                        for key in keys((namespace, label)):
                            controller.queue.add(key)

        controller.watch(self._bound.bindings, keys_of_binding, when=lambda binding: binding.deleting)
        controller.watch(
            self._bound.sets,
            lambda obj: [key for binding in bindings_of[obj.name] for key in keys_of_binding(binding)],
            when=lambda obj: obj.spec.cluster_selector,
        )
        controller.needs(self._bound.clusters).listen(cluster_changed)

    def of(self, name: str, namespace: str) -> PlacementSelection:
        """The selection in the caches, within the sets that are bound to the namespace."""
        placement = self._placements.get(name, namespace)
        selection = read_selection(name, placement, self._by_placement[placement_id(name, namespace)])
        unbound = self._bound.outside(namespace, selection.clusters)
        return selection.without_unbound(unbound, frozen=bool(placement and placement.frozen))

    def is_bound(self, cluster: str, namespace: str) -> bool:
        """Ask this just before each write: a set can be taken away during a long rollout."""
        found = self._bound.clusters.get(cluster)
        return found is not None and self._bound.contain(namespace, found)

    def placements_selecting(self, cluster: str) -> set[PlacementId]:
        """The Placements whose cached decisions have this cluster."""
        return {placement for page in self._by_cluster[cluster] for placement in _placement_of(page)}

    async def confirm(self, name: str, namespace: str) -> PlacementSelection:
        """The selection as the API server has it now. It is for deleting, so it keeps unbound clusters."""
        placement, pages = await self._read(name, namespace)
        selection = read_selection(name, placement, pages)
        if placement and selection.settled and len(pages) > 1 and not scheduled_generation(placement):
            await sleep(STABLE_SECONDS)
            later, later_pages = await self._read(name, namespace)
            if _versions([later, *later_pages]) != _versions([placement, *pages]):
                return PlacementSelection(name, selection.groups, SelectionProblem.INCOMPLETE)
        if placement and selection.settled and await is_deselection_collateral(self._client, placement):
            return PlacementSelection(name, selection.groups, SelectionProblem.INCOMPLETE)
        return selection

    async def _read(self, name: str, namespace: str) -> tuple[Placement | None, Sequence[PlacementDecision]]:
        # The Placement is read last, so that an edit or a deletion that the pages reflect is seen too.
        labels = f"{PLACEMENT_LABEL}={placement_label(name)}"
        pages = await self._client.list(DECISIONS, namespace, labels=labels)
        return await self._client.find(PLACEMENTS, name, namespace), pages
