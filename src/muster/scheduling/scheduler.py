"""Chooses the clusters for one placement. The same input always gives the same result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.conditions import find
from muster.api.placement import MISCONFIGURED, Placement
from muster.runtime.cpu import checkpoint
from muster.scheduling import scores, spread
from muster.scheduling.candidates import NEVER, Candidate
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.filters import ClusterFilter, FilterResult
from muster.scheduling.groups import PlacementChoice, divide_into_groups
from muster.scheduling.rules import PREDICATE_STAGE, TAINT_STAGE, Misconfigured, toleration_warning


@dataclass(frozen=True)
class SchedulingResult:
    """A choice, with the intermediate results that explain it."""

    choice: PlacementChoice
    filtered: Mapping[str, FilterResult]  # For each member of the placement's sets.
    passed: Sequence[Candidate]
    score_columns: Sequence[Sequence[int]]  # Each prioritizer's scores, in the order of `passed`.
    totals: Mapping[str, int]
    ranked: Sequence[Candidate]
    expired_scores: Sequence[str]  # The keys of the AddOnPlacementScores that counted as 0.
    valid_until: float  # When the first toleration or score that it depends on expires.


def schedule(cluster_filter: ClusterFilter, facts: PlacementFacts) -> SchedulingResult:
    """Raises Misconfigured for an invalid set, and for an edit that would evict clusters by a likely typo."""
    rules, previous, now = cluster_filter.rules, facts.previous.scores, facts.now
    if facts.scope.error:
        raise Misconfigured(facts.scope.error)
    filtered = cluster_filter.check_all(facts.members, previous, now)
    if not is_spec_accepted(facts.placement):
        _check_sets(facts, filtered)
        _check_expressions(facts, filtered)
        _check_tolerations(facts, filtered)

    passed = [cluster for cluster in facts.members if not filtered[cluster.name].excluded_by]
    columns = [
        scores.score(prioritizer, passed, previous, facts.usage, now) for prioritizer in rules.prioritizers
    ]
    sums = [0] * len(passed)
    for (_, weight, _), column in zip(rules.prioritizers, columns, strict=True):
        checkpoint()
        sums = [total + weight * value for total, value in zip(sums, column, strict=True)]
    totals = dict(zip([cluster.name for cluster in passed], sums, strict=True))
    ranked = sorted(
        passed, key=lambda cluster: (filtered[cluster.name].taint != "", -totals[cluster.name], cluster.name)
    )
    picked = spread.pick(ranked, rules.spec.number_of_clusters, rules.spec.spread_policy.spread_constraints)

    # A newly chosen cluster gets its Steady score next time. Publishing that now saves a second round of writes.
    steady = sum(scores.STEADY * weight for name, weight, _ in rules.prioritizers if name == "Steady")
    choice = PlacementChoice(
        divide_into_groups(rules, [facts.candidates[name] for name in picked], facts.previous),
        {name: totals[name] + (0 if name in previous else steady) for name in picked},
        str(rules.group_size),
        rules.spec.sort_by == "Score",
    )
    expiries = {
        f"{cluster.name}/{name}": expiry
        for cluster in passed
        if cluster.scores
        for name, expiry in scores.expiries(rules.prioritizers, cluster)
    }
    expired = sorted(key for key, expiry in expiries.items() if now > expiry)
    deadlines = {result.valid_until for result in filtered.values()}
    deadlines |= {expiry for expiry in expiries.values() if now <= expiry}
    valid_until = min(deadlines, default=NEVER)
    return SchedulingResult(choice, filtered, passed, columns, totals, ranked, expired, valid_until)


def is_spec_accepted(placement: Placement) -> bool:
    """Whether this generation of the spec has been scheduled before, and found valid."""
    found = find(placement.status.conditions, MISCONFIGURED)
    return bool(
        found and (found.status, found.observed_generation) == ("False", placement.metadata.generation)
    )


def _check_sets(facts: PlacementFacts, filtered: Mapping[str, FilterResult]) -> None:
    """An edit that replaces a set with one that is not bound is a typo, or came before its binding."""
    unbound = [name for name in facts.placement.spec.cluster_sets if name not in facts.scope.sets]
    if unbound and any(name in facts.candidates and name not in filtered for name in facts.previous.scores):
        raise Misconfigured(
            f"clusterSets names {unbound[0]}, which is not a ManagedClusterSet bound to this namespace"
        )
    if facts.previous.scores and not facts.scope.any_bound:  # As when a backup is half restored.
        raise Misconfigured("no ManagedClusterSet is bound to this namespace")


def _check_tolerations(facts: PlacementFacts, filtered: Mapping[str, FilterResult]) -> None:
    """A misspelt operator must not evict the clusters that its toleration was meant to keep."""
    evicts = any(name in filtered and filtered[name].excluded_by == "taint" for name in facts.previous.scores)
    if evicts and (warning := toleration_warning(facts.placement.spec)):
        raise Misconfigured(warning, TAINT_STAGE)


def _check_expressions(facts: PlacementFacts, filtered: Mapping[str, FilterResult]) -> None:
    """A misspelt field compiles, and then fails wherever it is reached. Such an edit must evict no cluster."""
    errors = {
        index: error
        for name in sorted(facts.previous.scores)
        if name in filtered
        for index, error in filtered[name].errors
    }
    for index, error in errors.items():
        if not any(result.matched == index for result in filtered.values()):
            raise Misconfigured(
                f"predicates[{index}] passes no cluster, and fails with: {error}", PREDICATE_STAGE
            )
