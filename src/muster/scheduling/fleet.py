"""What the scheduler knows about the hub: its clusters, their scores, and the sets that namespaces may use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from muster.api.cluster import (
    SET_LABEL,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    SetSelector,
)
from muster.api.meta import T
from muster.api.placement import AddOnPlacementScore, Placement
from muster.kube.selectors import Matcher, SelectorError, keys_of, set_matcher
from muster.runtime.cache import Cache
from muster.scheduling.candidates import Candidate, candidate, scores_of


@dataclass(frozen=True)
class Scope:
    """The sets that one placement may choose from."""

    any_bound: bool
    sets: Mapping[str, SetSelector]
    fault: str = field(compare=False)  # Why the members of some set cannot be known, if so.
    matchers: list[Matcher] = field(compare=False)

    @cached_property
    def labels(self) -> set[str]:
        """Those that can decide whether it holds a cluster."""
        return {SET_LABEL}.union(*(keys_of(each.label_selector) for each in self.sets.values()))

    def holds(self, cluster: Candidate) -> bool:
        return any(matches(cluster.labels) for matches in self.matchers)


class Fleet:
    """Follows the caches that it is given. A cluster that is being deleted is no candidate."""

    def __init__(
        self,
        clusters: Cache[ManagedCluster],
        sets: Cache[ManagedClusterSet],
        bindings: Cache[ManagedClusterSetBinding],
        scores: Cache[AddOnPlacementScore],
    ) -> None:
        self.candidates: dict[str, Candidate] = {}
        self.on_change: Callable[[str, Candidate | None, Candidate | None], None] | None = None
        self._last: tuple[Scope, dict[str, Candidate]] | None = None  # Many placements share a scope.
        self._clusters, self._sets = clusters, sets
        self._bindings, self._scores = bindings.by_namespace(), scores.by_namespace()
        clusters.listen(lambda old, new: self._update(next(each.name for each in (old, new) if each)))
        scores.listen(lambda old, new: self._update(next(x.metadata.namespace for x in (old, new) if x)))

    def scope(self, placement: Placement) -> Scope:
        bindings = self._bindings[placement.metadata.namespace]
        bound = [found for name in sorted(each.name for each in bindings) if (found := self._sets.get(name))]
        wanted = set(placement.spec.cluster_sets)
        eligible = [each for each in bound if not wanted or each.name in wanted]
        fault, matchers = "", []
        for each in eligible:
            try:
                matchers.append(set_matcher(each))
            except SelectorError as error:
                fault = f"the selector of ManagedClusterSet {each.name} is invalid: {error}"
        return Scope(bool(bound), {x.name: x.spec.cluster_selector for x in eligible}, fault, matchers)

    def members(self, scope: Scope) -> list[Candidate]:
        if self._last is None or self._last[0] != scope:
            everyone = self.candidates.items()
            found = {name: each for test in scope.matchers for name, each in everyone if test(each.labels)}
            self._last = scope, found
        return list(self._last[1].values())

    def _update(self, name: str) -> None:
        self._last = None
        old, new, cluster = self.candidates.pop(name, None), None, self._clusters.get(name)
        if cluster and not cluster.deleting:
            scores = {each.name: scores_of(each) for each in self._scores[name]}
            new = self.candidates[name] = candidate(cluster, scores)
        if self.on_change and (old or new):
            self.on_change(name, old, new)


def cache_of(objects: Iterable[T | None]) -> Cache[T]:
    cache: Cache[T] = Cache()
    for obj in objects:
        if obj:
            cache.store(obj.key, obj)
    return cache
