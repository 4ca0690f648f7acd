"""From a placement and the fleet to a choice of clusters. The same input always gives the same result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.conditions import find
from muster.api.placement import MISCONFIGURED, Placement
from muster.scheduling import scores, spread
from muster.scheduling.candidates import NEVER, Candidate
from muster.scheduling.filters import Screen, Verdict
from muster.scheduling.fleet import Scope
from muster.scheduling.groups import Choice, divide
from muster.scheduling.rules import Misconfigured, idle_toleration


@dataclass(frozen=True)
class Facts:
    """Everything that a choice depends on, at one instant."""

    placement: Placement
    scope: Scope
    members: Sequence[Candidate]
    everyone: Mapping[str, Candidate]
    previous: Choice
    usage: Mapping[str, int]  # How many other placements chose each cluster.
    now: float


@dataclass(frozen=True)
class Schedule:
    """A choice, and how it came about."""

    choice: Choice
    verdicts: Mapping[str, Verdict]  # For each member of the placement's sets.
    passed: Sequence[Candidate]
    columns: Sequence[Sequence[int]]  # Each prioritizer's scores, in the order of `passed`.
    totals: Mapping[str, int]
    ranked: Sequence[Candidate]
    expired: Sequence[str]  # The AddOnPlacementScores that counted as 0, by key.
    until: float  # When time alone may change the choice.


def schedule(screen: Screen, facts: Facts) -> Schedule:
    """Raises Misconfigured where the choice would rest on a mistake."""
    rules, chosen, now = screen.rules, facts.previous.scores, facts.now
    if facts.scope.fault:
        raise Misconfigured(facts.scope.fault)
    verdicts = screen.judge_all(facts.members, chosen, now)
    if not is_accepted(facts.placement):
        _check_sets(facts, verdicts)
        _check_expressions(facts, verdicts)
        _check_tolerations(facts, verdicts)

    passed = [each for each in facts.members if not verdicts[each.name].excluded_by]
    columns = [scores.score(each, passed, chosen, facts.usage, now) for each in rules.prioritizers]
    sums = [0] * len(passed)
    for (_, weight, _), column in zip(rules.prioritizers, columns, strict=True):
        sums = [total + weight * value for total, value in zip(sums, column, strict=True)]
    totals = dict(zip([each.name for each in passed], sums, strict=True))
    ranked = sorted(passed, key=lambda x: (verdicts[x.name].taint != "", -totals[x.name], x.name))
    picked = spread.pick(ranked, rules.spec.number_of_clusters, rules.spec.spread_policy.spread_constraints)

    # Being chosen earns a newcomer its Steady score. Publishing that now saves a second round of writes.
    steady = sum(scores.STEADY * each.weight for each in rules.prioritizers if each.name == "Steady")
    choice = Choice(
        divide(rules, [facts.everyone[name] for name in picked], facts.previous),
        {name: totals[name] + (0 if name in chosen else steady) for name in picked},
        str(rules.group_size),
        rules.spec.sort_by == "Score",
    )
    ends = {
        f"{cluster.name}/{name}": end
        for cluster in passed
        if cluster.scores
        for name, end in scores.expiries(rules.prioritizers, cluster)
    }
    expired = sorted(key for key, end in ends.items() if now > end)
    deadlines = {each.until for each in verdicts.values()} | {end for end in ends.values() if now <= end}
    return Schedule(choice, verdicts, passed, columns, totals, ranked, expired, min(deadlines, default=NEVER))


def is_accepted(placement: Placement) -> bool:
    """Whether this generation of the spec has been scheduled before."""
    found = find(placement.status.conditions, MISCONFIGURED)
    return bool(
        found and (found.status, found.observed_generation) == ("False", placement.metadata.generation)
    )


def _check_sets(facts: Facts, verdicts: Mapping[str, Verdict]) -> None:
    """An edit that trades a set for one that is not bound is a typo, or is ahead of its binding."""
    unbound = [name for name in facts.placement.spec.cluster_sets if name not in facts.scope.sets]
    if unbound and any(name in facts.everyone and name not in verdicts for name in facts.previous.scores):
        raise Misconfigured(
            f"clusterSets names {unbound[0]}, which is not a ManagedClusterSet bound to this namespace"
        )
    if facts.previous.scores and not facts.scope.any_bound:  # As when a backup is half restored.
        raise Misconfigured("no ManagedClusterSet is bound to this namespace")


def _check_tolerations(facts: Facts, verdicts: Mapping[str, Verdict]) -> None:
    """A misspelt operator must not evict the very clusters that its toleration was meant to keep."""
    evicts = any(name in verdicts and verdicts[name].excluded_by == "taint" for name in facts.previous.scores)
    if evicts and (fault := idle_toleration(facts.placement.spec)):
        raise Misconfigured(fault, "TaintToleration")


def _check_expressions(facts: Facts, verdicts: Mapping[str, Verdict]) -> None:
    """A misspelt field compiles, and then fails wherever it is reached. Such an edit must evict none."""
    losses = (verdicts[name].errors for name in sorted(facts.previous.scores) if name in verdicts)
    for index, error in dict(each for errors in losses for each in errors).items():
        if not any(each.matched == index for each in verdicts.values()):
            raise Misconfigured(
                f"predicates[{index}] passes no cluster, and fails with: {error}", "Predicate"
            )
