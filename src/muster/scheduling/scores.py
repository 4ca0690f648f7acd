"""The prioritizers. Each formula keeps OCM's order of operations, so that rounding agrees."""

from collections.abc import Container, Mapping, Sequence

from muster.api.placement import AddOnScore
from muster.runtime.cpu import checkpoint
from muster.scheduling.candidates import Candidate
from muster.scheduling.rules import RESOURCE_PRIORITIZERS, WeightedPrioritizer

STEADY = 100


def score(
    prioritizer: WeightedPrioritizer,
    clusters: Sequence[Candidate],
    chosen: Container[str],
    usage: Mapping[str, int],
    now: float,
) -> list[int]:
    """Each cluster's unweighted score. `usage` counts the other placements that chose a cluster."""
    checkpoint()
    if prioritizer.add_on:
        return [add_on_score(prioritizer.add_on, cluster, now) for cluster in clusters]
    if prioritizer.name == "Steady":
        return [STEADY if cluster.name in chosen else 0 for cluster in clusters]
    if prioritizer.name == "Balance":
        counts = set(usage.values())
        most = max(counts, default=0)
        by_count = {count: 2 * int(100 * (0.5 - count / most)) for count in counts if count} | {0: 100}
        return [by_count[usage.get(cluster.name, 0)] for cluster in clusters]
    if resource := RESOURCE_PRIORITIZERS.get(prioritizer.name):
        return _normalize([cluster.resources.get(resource) for cluster in clusters])
    return [0] * len(clusters)


def add_on_score(source: AddOnScore, cluster: Candidate, now: float) -> int:
    scores = cluster.scores.get(source.resource_name)
    return scores.values.get(source.score_name, 0) if scores and now <= scores.valid_until else 0


def expiries(prioritizers: Sequence[WeightedPrioritizer], cluster: Candidate) -> list[tuple[str, float]]:
    """The cluster's AddOnPlacementScores that these prioritizers read, and when each expires."""
    checkpoint()
    names = (prioritizer.add_on.resource_name for prioritizer in prioritizers if prioritizer.add_on)
    return [(name, cluster.scores[name].valid_until) for name in names if name in cluster.scores]


def _normalize(amounts: Sequence[float | None]) -> list[int]:
    """Scales amounts to scores from -100 to 100. An unknown amount scores 0."""
    known = [amount for amount in amounts if amount is not None]
    low, high = min(known, default=0), max(known, default=0)
    return [
        0 if amount is None else 100 if high == low else int(((amount - low) / (high - low) - 0.5) * 2 * 100)
        for amount in amounts
    ]
