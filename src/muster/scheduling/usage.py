"""How many placements have chosen each cluster, kept current so that Balance never scans the decisions."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from muster.api.meta import object_key
from muster.api.placement import PLACEMENT_LABEL, Placement, PlacementDecision, placement_label
from muster.runtime.cache import Cache
from muster.scheduling.pages import clusters_in


def holder(placement: Placement) -> str:
    """The key that a placement's decisions are found by."""
    return object_key(placement_label(placement.name), placement.metadata.namespace)


def holder_of(decision: PlacementDecision) -> str:
    return object_key(decision.metadata.labels.get(PLACEMENT_LABEL, ""), decision.metadata.namespace)


class Usage:
    def __init__(self, decisions: Cache[PlacementDecision]) -> None:
        self.decisions = decisions.index("placement holder", lambda each: [holder_of(each)])
        self._counts: Counter[str] = Counter()
        self._counted: dict[str, tuple[str, ...]] = {}
        self._reserved: set[str] = set()
        decisions.listen(self._changed)

    def by_others(self, placement: Placement) -> dict[str, int]:
        counts = dict(self._counts)
        for name in self._counted.get(holder(placement), ()):
            counts[name] -= 1
        return counts

    @contextmanager
    def reserved(self, placement: Placement, clusters: Collection[str]) -> Iterator[None]:
        """Counts a choice while it is written, or placements scheduled together would all make the same one."""
        key = holder(placement)
        self._reserved.add(key)
        self._count(key, clusters)
        try:
            yield
        finally:
            self._reserved.discard(key)
            self._count(key, clusters_in(self.decisions[key]))

    def _changed(self, old: PlacementDecision | None, new: PlacementDecision | None) -> None:
        for key in {holder_of(each) for each in (old, new) if each} - self._reserved:
            self._count(key, clusters_in(self.decisions[key]))

    def _count(self, key: str, clusters: Collection[str]) -> None:
        self._counts.update(iter(clusters))
        for name in self._counted.pop(key, ()):
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
        if clusters:
            self._counted[key] = tuple(clusters)
