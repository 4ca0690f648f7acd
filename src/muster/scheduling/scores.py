"""The prioritizers. The order of each formula's operations is OCM's, so that rounding agrees."""

from collections.abc import Container, Mapping, Sequence

from muster.api.placement import AddOnScore
from muster.scheduling.candidates import Candidate
from muster.scheduling.rules import RESOURCES, Weighted

STEADY = 100


def score(
    prioritizer: Weighted,
    clusters: Sequence[Candidate],
    chosen: Container[str],
    usage: Mapping[str, int],
    now: float,
) -> list[int]:
    """Unweighted, for each cluster. `usage` counts the other placements that chose a cluster."""
    if prioritizer.add_on:
        return [add_on_score(prioritizer.add_on, each, now) for each in clusters]
    if prioritizer.name == "Steady":
        return [STEADY if each.name in chosen else 0 for each in clusters]
    if prioritizer.name == "Balance":
        counts = set(usage.values())
        most = max(counts, default=0)
        by_count = {count: 2 * int(100 * (0.5 - count / most)) for count in counts if count} | {0: 100}
        return [by_count[usage.get(each.name, 0)] for each in clusters]
    if prioritizer.name in RESOURCES:
        return _scaled([each.resources.get(RESOURCES[prioritizer.name]) for each in clusters])
    return [0] * len(clusters)


def add_on_score(source: AddOnScore, cluster: Candidate, now: float) -> int:
    scores = cluster.scores.get(source.resource_name)
    return scores.values.get(source.score_name, 0) if scores and now <= scores.until else 0


def expiries(prioritizers: Sequence[Weighted], cluster: Candidate) -> list[tuple[str, float]]:
    """The cluster's AddOnPlacementScores that these prioritizers read, and when each expires."""
    names = (each.add_on.resource_name for each in prioritizers if each.add_on)
    return [(name, cluster.scores[name].until) for name in names if name in cluster.scores]


def _scaled(amounts: Sequence[float | None]) -> list[int]:
    known = [each for each in amounts if each is not None]
    low, high = min(known, default=0), max(known, default=0)
    return [
        0 if each is None else 100 if high == low else int(((each - low) / (high - low) - 0.5) * 2 * 100)
        for each in amounts
    ]
