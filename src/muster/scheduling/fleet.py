"""The scheduler's view of the hub: its clusters, their scores, and the sets that each namespace may use."""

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
from muster.scheduling.candidates import Candidate, candidate_of, score_set_of


@dataclass(frozen=True)
class SetScope:
    """The ManagedClusterSets that one placement may choose from."""

    any_bound: bool  # Whether any set at all is bound to its namespace.
    sets: Mapping[str, SetSelector]
    error: str = field(compare=False)  # Set if the selector of one of them is invalid.
    matchers: list[Matcher] = field(compare=False)

    @cached_property
    def label_keys(self) -> set[str]:
        """The labels that can decide whether a cluster is in the scope."""
        return {SET_LABEL}.union(*(keys_of(selector.label_selector) for selector in self.sets.values()))

    def contains(self, cluster: Candidate) -> bool:
        return any(matches(cluster.labels) for matches in self.matchers)


class FleetView:
    """Keeps a Candidate for each cluster in the given caches, except those that are being deleted."""

    def __init__(
        self,
        clusters: Cache[ManagedCluster],
        sets: Cache[ManagedClusterSet],
        bindings: Cache[ManagedClusterSetBinding],
        scores: Cache[AddOnPlacementScore],
    ) -> None:
        self.candidates: dict[str, Candidate] = {}
        self.on_change: Callable[[str, Candidate | None, Candidate | None], None] | None = None
        # The members of the last scope that was asked for, since many placements share a scope.
        self._cached_members: tuple[SetScope, dict[str, Candidate]] | None = None
        self._clusters, self._sets = clusters, sets
        self._bindings, self._scores = bindings.by_namespace(), scores.by_namespace()
        clusters.listen(lambda old, new: self._update(next(obj.name for obj in (old, new) if obj)))
        scores.listen(
            lambda old, new: self._update(next(obj.metadata.namespace for obj in (old, new) if obj))
        )

    def scope(self, placement: Placement) -> SetScope:
        bound = bound_sets(self._bindings[placement.metadata.namespace], self._sets)
        wanted = set(placement.spec.cluster_sets)
        eligible = [cluster_set for cluster_set in bound if not wanted or cluster_set.name in wanted]
        invalid, matchers = "", []
        for cluster_set in eligible:
            try:
                matchers.append(set_matcher(cluster_set))
            except SelectorError as error:
                invalid = f"the selector of ManagedClusterSet {cluster_set.name} is invalid: {error}"
        selectors = {cluster_set.name: cluster_set.spec.cluster_selector for cluster_set in eligible}
        return SetScope(bool(bound), selectors, invalid, matchers)

    def members(self, scope: SetScope) -> list[Candidate]:
        if self._cached_members is None or self._cached_members[0] != scope:
            members = {
                name: cluster
                for matches in scope.matchers
                for name, cluster in self.candidates.items()
                if matches(cluster.labels)
            }
            self._cached_members = scope, members
        return list(self._cached_members[1].values())

    def _update(self, name: str) -> None:
        self._cached_members = None
        old, new, cluster = self.candidates.pop(name, None), None, self._clusters.get(name)
        if cluster and not cluster.deleting:
            scores = {score.name: score_set_of(score) for score in self._scores[name]}
            new = self.candidates[name] = candidate_of(cluster, scores)
        if self.on_change and (old or new):
            self.on_change(name, old, new)


def bound_sets(
    bindings: Iterable[ManagedClusterSetBinding], sets: Cache[ManagedClusterSet]
) -> list[ManagedClusterSet]:
    """The sets that these bindings grant, by name. A finalizer does not prolong a deleted binding's grant."""
    names = sorted(binding.name for binding in bindings if not binding.deleting)
    return [cluster_set for name in names if (cluster_set := sets.get(name))]


def cache_of(objects: Iterable[T | None]) -> Cache[T]:
    """A cache with fixed content, for callers that have no informers."""
    cache: Cache[T] = Cache()
    for obj in objects:
        if obj:
            cache.store(obj.key, obj)
    return cache
