"""Counts the placements that have chosen each cluster, so that Balance never scans the decisions."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from muster.api.meta import object_key
from muster.api.placement import PLACEMENT_LABEL, Placement, PlacementDecision, placement_label
from muster.runtime.cache import Cache
from muster.scheduling.pages import clusters_in


def placement_key(placement: Placement) -> str:
    """The key that a placement's decisions are indexed by: its namespace and its placement label."""
    return object_key(placement_label(placement.name), placement.metadata.namespace)


def placement_key_of(decision: PlacementDecision) -> str:
    return object_key(decision.metadata.labels.get(PLACEMENT_LABEL, ""), decision.metadata.namespace)


class ClusterUsage:
    """Keeps the counts current as the cache changes. `decisions` indexes it by `placement_key`."""

    def __init__(self, decisions: Cache[PlacementDecision]) -> None:
        self.decisions = decisions.index("placement key", lambda decision: [placement_key_of(decision)])
        self._counts: Counter[str] = Counter()
        self._clusters_by_placement: dict[str, tuple[str, ...]] = {}
        self._reserved: set[str] = set()
        decisions.listen(self._decision_changed)

    def by_others(self, placement: Placement) -> dict[str, int]:
        """How many other placements have chosen each cluster."""
        counts = dict(self._counts)
        for name in self._clusters_by_placement.get(placement_key(placement), ()):
            counts[name] -= 1
        return counts

    @contextmanager
    def reserved(self, placement: Placement, clusters: Collection[str]) -> Iterator[None]:
        """Counts a choice while it is written, or placements scheduled together would all make the same one."""
        key = placement_key(placement)
        self._reserved.add(key)
        self._recount(key, clusters)
        try:
            yield
        finally:
            self._reserved.discard(key)
            self._recount(key, clusters_in(self.decisions[key]))

    def _decision_changed(self, old: PlacementDecision | None, new: PlacementDecision | None) -> None:
        for key in {placement_key_of(decision) for decision in (old, new) if decision} - self._reserved:
            self._recount(key, clusters_in(self.decisions[key]))

    def _recount(self, key: str, clusters: Collection[str]) -> None:
        self._counts.update(iter(clusters))  # Given a mapping, a Counter would add its values.
        for name in self._clusters_by_placement.pop(key, ()):
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
        if clusters:
            self._clusters_by_placement[key] = tuple(clusters)
