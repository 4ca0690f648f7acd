"""Picking clusters in rank order while keeping them spread over the values of labels and claims.

A set of clusters is an integer whose bit i stands for the cluster of rank i. Each pick then takes a few
operations on whole sets, where a search of the ranking would make thousands of picks quadratic.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from muster.api.placement import SpreadConstraint
from muster.scheduling.candidates import Candidate


def topology(constraint: SpreadConstraint, cluster: Candidate) -> str | None:
    values = cluster.labels if constraint.topology_key_type == "Label" else cluster.claims
    return values.get(constraint.topology_key)


def is_strict(constraint: SpreadConstraint) -> bool:
    return constraint.when_unsatisfiable == "DoNotSchedule"


def pick(
    ranked: Sequence[Candidate], count: int | None, constraints: Sequence[SpreadConstraint]
) -> list[str]:
    """The names of up to `count` clusters, in the order that they were picked."""
    if not constraints:
        return [each.name for each in ranked[:count]]
    tallies = [_Tally(each, ranked) for each in constraints]
    left = (1 << len(ranked)) - 1
    picked: list[str] = []
    while count is None or len(picked) < count:
        choices = left
        for tally in tallies:
            if tally.strict:
                choices &= tally.within_bound()
        if not choices:
            break
        for tally in tallies:
            choices = tally.best_of(choices)
        rank = (choices & -choices).bit_length() - 1
        left ^= 1 << rank
        picked.append(ranked[rank].name)
        for tally in tallies:
            tally.add(rank)
    return picked


class _Tally:
    """How many picks each value of one constraint has had."""

    def __init__(self, constraint: SpreadConstraint, ranked: Sequence[Candidate]) -> None:
        self.strict, self._skew = is_strict(constraint), constraint.max_skew
        self._values = [topology(constraint, each) for each in ranked]
        self._members: defaultdict[str, int] = defaultdict(int)
        for rank, value in enumerate(self._values):
            if value is not None:
                self._members[value] |= 1 << rank
        self._counts: Counter[str] = Counter()
        self._levels = {0: sum(self._members.values())}  # The clusters whose value has had so many picks.

    def within_bound(self) -> int:
        bound = min(self._levels) + self._skew
        return sum(clusters for level, clusters in self._levels.items() if level < bound)

    def best_of(self, choices: int) -> int:
        """Those that keep the bound, else those that exceed it least, else those without the key."""
        if within := choices & self.within_bound():
            return within
        return next((found for at in sorted(self._levels) if (found := choices & self._levels[at])), choices)

    def add(self, rank: int) -> None:
        if (value := self._values[rank]) is None:
            return
        level, members = self._counts[value], self._members[value]
        self._counts[value] += 1
        self._levels[level + 1] = self._levels.get(level + 1, 0) | members
        self._levels[level] ^= members
        if not self._levels[level]:
            del self._levels[level]
