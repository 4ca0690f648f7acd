"""Picks clusters in rank order while keeping them spread over the values of labels and claims.

A set of clusters is a bit set: an integer whose bit i stands for the cluster of rank i. Each pick then takes a few
operations on whole sets, where a search of the ranking would make thousands of picks quadratic.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from muster.api.placement import SpreadConstraint
from muster.runtime.cpu import checkpoint
from muster.scheduling.candidates import Candidate


def topology_value(constraint: SpreadConstraint, cluster: Candidate) -> str | None:
    values = cluster.labels if constraint.topology_key_type == "Label" else cluster.claims
    return values.get(constraint.topology_key)


def pick(
    ranked: Sequence[Candidate], count: int | None, constraints: Sequence[SpreadConstraint]
) -> list[str]:
    """The names of up to `count` clusters, in the order that they were picked."""
    if not constraints:
        return [cluster.name for cluster in ranked[:count]]
    counters = [_SkewCounter(constraint, ranked) for constraint in constraints]
    remaining = (1 << len(ranked)) - 1
    picked: list[str] = []
    while count is None or len(picked) < count:
        checkpoint()
        choices = remaining
        for counter in counters:
            if counter.strict:
                choices &= counter.within_max_skew()
        if not choices:
            break
        for counter in counters:
            choices = counter.best_of(choices)
        rank = (choices & -choices).bit_length() - 1
        remaining ^= 1 << rank
        picked.append(ranked[rank].name)
        for counter in counters:
            counter.add(rank)
    return picked


class _SkewCounter:
    """Counts the picks for each topology value of one constraint."""

    def __init__(self, constraint: SpreadConstraint, ranked: Sequence[Candidate]) -> None:
        checkpoint()
        self.strict, self._max_skew = constraint.when_unsatisfiable == "DoNotSchedule", constraint.max_skew
        self._values = [topology_value(constraint, cluster) for cluster in ranked]
        self._by_value: defaultdict[str, int] = defaultdict(int)
        for rank, value in enumerate(self._values):
            if value is not None:
                self._by_value[value] |= 1 << rank
        self._picks: Counter[str] = Counter()
        self._by_picks = {0: sum(self._by_value.values())}  # The clusters whose value has had so many picks.

    def within_max_skew(self) -> int:
        limit = min(self._by_picks) + self._max_skew
        return sum(clusters for picks, clusters in self._by_picks.items() if picks < limit)

    def best_of(self, choices: int) -> int:
        """Those within maxSkew, else those that exceed it least, else those without the topology key."""
        if within := choices & self.within_max_skew():
            return within
        least_first = (choices & self._by_picks[picks] for picks in sorted(self._by_picks))
        return next(filter(None, least_first), choices)

    def add(self, rank: int) -> None:
        if (value := self._values[rank]) is None:
            return
        picks, clusters = self._picks[value], self._by_value[value]
        self._picks[value] += 1
        self._by_picks[picks + 1] = self._by_picks.get(picks + 1, 0) | clusters
        self._by_picks[picks] ^= clusters
        if not self._by_picks[picks]:
            del self._by_picks[picks]
