"""Dividing the chosen clusters into decision groups, which are the waves of a rollout."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.scheduling.candidates import Candidate
from muster.scheduling.rules import Rules


class Group(NamedTuple):
    name: str
    clusters: tuple[str, ...]  # By name.


@dataclass(frozen=True)
class Choice:
    """All that a placement's decisions say."""

    groups: tuple[Group, ...] = (Group("", ()),)
    scores: Mapping[str, int | None] = field(default_factory=dict)  # Has every chosen cluster.
    group_size: str = ""  # The setting that the groups were cut by.
    by_score: bool = False


def divide(rules: Rules, chosen: Sequence[Candidate], previous: Choice) -> tuple[Group, ...]:
    """A cluster stays in its group for as long as the size setting does, so a join reorders no rollout."""
    size = _size(rules.group_size, len(chosen))
    stays = previous.group_size == str(rules.group_size) != "100%"
    homes = {
        (group.name, cluster): index
        for index, group in enumerate(previous.groups if stays else ())
        for cluster in group.clusters
    }
    pools: list[list[str]] = [[] for _ in range(len(rules.groups) + 1)]
    for cluster in sorted(chosen, key=lambda each: each.name):
        matching = (at for at, (_, selector) in enumerate(rules.groups) if selector.admits(cluster))
        pools[next(matching, -1)].append(cluster.name)
    names = [*(name for name, _ in rules.groups), ""]
    groups = [
        Group(name, tuple(sorted(chunk)))
        for name, pool in zip(names, pools, strict=True)
        for chunk in _cut(name, pool, size, homes)
    ]
    return tuple(groups) or Choice().groups


def _size(setting: int | str, total: int) -> int:
    size = math.ceil(int(setting[:-1]) / 100 * total) if isinstance(setting, str) else setting
    return size if 0 < size < total else max(total, 1)


def _cut(name: str, pool: Sequence[str], size: int, homes: Mapping[tuple[str, str], int]) -> list[list[str]]:
    """Newcomers fill the groups that have room, in order, and then make new ones."""
    kept: defaultdict[int, list[str]] = defaultdict(list)
    newcomers = []
    for cluster in pool:
        home = homes.get((name, cluster))
        if home is not None and len(kept[home]) < size:
            kept[home].append(cluster)
        else:
            newcomers.append(cluster)
    chunks, taken = [kept[home] for home in sorted(kept)], 0
    for chunk in chunks:
        room = size - len(chunk)
        chunk += newcomers[taken : taken + room]
        taken += room
    return chunks + [newcomers[at : at + size] for at in range(taken, len(newcomers), size)]
