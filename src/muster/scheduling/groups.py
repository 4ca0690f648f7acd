"""Divides the chosen clusters into decision groups, which are the waves of a rollout."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.runtime.cpu import checkpoint
from muster.scheduling.candidates import Candidate
from muster.scheduling.rules import PlacementRules


class ClusterGroup(NamedTuple):
    """One decision group."""

    name: str
    clusters: tuple[str, ...]  # Sorted by name.


@dataclass(frozen=True)
class PlacementChoice:
    """The chosen clusters with their groups and scores: the content of all a placement's decisions."""

    groups: tuple[ClusterGroup, ...] = (ClusterGroup("", ()),)
    scores: Mapping[str, int | None] = field(default_factory=dict)  # Has every chosen cluster.
    group_size: str = ""  # The clustersPerDecisionGroup that the groups were made with.
    sort_by_score: bool = False


def divide_into_groups(
    rules: PlacementRules, chosen: Sequence[Candidate], previous: PlacementChoice
) -> tuple[ClusterGroup, ...]:
    """A cluster stays in its group until the size setting changes, so a new cluster reorders no rollout."""
    size = _group_size(rules.group_size, len(chosen))
    keep_groups = previous.group_size == str(rules.group_size) != "100%"
    previous_index = {
        (group.name, cluster): index
        for index, group in enumerate(previous.groups if keep_groups else ())
        for cluster in group.clusters
    }
    # One pool for each named group, and a last one for the clusters that match none.
    pools: list[list[str]] = [[] for _ in range(len(rules.groups) + 1)]
    for cluster in sorted(chosen, key=lambda cluster: cluster.name):
        checkpoint()
        matching = (
            index
            for index, (_, selector) in enumerate(rules.groups)
            if selector.matches_labels_and_claims(cluster)
        )
        pools[next(matching, -1)].append(cluster.name)
    names = [*(name for name, _ in rules.groups), ""]
    groups = [
        ClusterGroup(name, tuple(sorted(chunk)))
        for name, pool in zip(names, pools, strict=True)
        for chunk in _split_pool(name, pool, size, previous_index)
    ]
    return tuple(groups) or PlacementChoice().groups


def _group_size(setting: int | str, total: int) -> int:
    size = math.ceil(int(setting[:-1]) / 100 * total) if isinstance(setting, str) else setting
    return size if 0 < size < total else max(total, 1)


def _split_pool(
    name: str, pool: Sequence[str], size: int, previous_index: Mapping[tuple[str, str], int]
) -> list[list[str]]:
    """New clusters fill the groups that have room, in order, and then form new groups."""
    kept: defaultdict[int, list[str]] = defaultdict(list)
    new = []
    for cluster in pool:
        index = previous_index.get((name, cluster))
        if index is not None and len(kept[index]) < size:
            kept[index].append(cluster)
        else:
            new.append(cluster)
    chunks, taken = [kept[index] for index in sorted(kept)], 0
    for chunk in chunks:
        room = size - len(chunk)
        chunk += new[taken : taken + room]
        taken += room
    return chunks + [new[start : start + size] for start in range(taken, len(new), size)]
