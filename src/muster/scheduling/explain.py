"""Explains in words why a placement chooses or excludes each cluster, by running the scheduler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.meta import LabelSelector, Requirement
from muster.api.placement import SpreadConstraint
from muster.api.times import timestamp
from muster.kube.selectors import matcher
from muster.scheduling.candidates import Candidate
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.filters import CelEvaluation, ClusterFilter
from muster.scheduling.rules import Misconfigured, PlacementRules, compile_rules
from muster.scheduling.scheduler import SchedulingResult, schedule
from muster.scheduling.spread import topology_value
from muster.scheduling.status import scheduled_conditions

LAST_DATE = 253402300799  # The end of the year 9999. A toleration can outlast it.


@dataclass(frozen=True)
class PrioritizerScore:
    prioritizer: str
    weight: int
    score: int  # Before weighting.


@dataclass(frozen=True)
class ClusterExplanation:
    """Why one cluster is chosen or not."""

    cluster: str
    chosen: bool  # The scheduler would choose it now.
    decided: bool  # The stored decisions have it.
    reasons: list[str]
    rank: int | None = None
    total: int | None = None
    scores: list[PrioritizerScore] = field(default_factory=list)


@dataclass(frozen=True)
class PlacementExplanation:
    summary: list[str]
    clusters: list[ClusterExplanation]  # Those that qualify in rank order, then the others by name.


def explain(facts: PlacementFacts) -> PlacementExplanation:
    decided = facts.previous.scores
    names = sorted(facts.candidates.keys() | decided.keys())
    summary = []
    if facts.placement.frozen:
        cause = "it is being deleted" if facts.placement.deleting else "an annotation disables its scheduling"
        summary.append(f"Its decisions are not updated, because {cause}.")
    try:
        rules = compile_rules(facts.placement.spec)
        result = schedule(ClusterFilter(rules), facts)
    except Misconfigured as error:
        summary.append(f"Misconfigured: {error.detail}")
        return PlacementExplanation(summary, [_while_misconfigured(name, name in decided) for name in names])
    summary.append(scheduled_conditions(facts, result)[-1].message)
    if result.choice.scores.keys() != decided.keys():
        summary.append("The stored decisions differ from what the scheduler would choose now.")
    excluded = [
        ClusterExplanation(name, False, name in decided, _exclusion_reasons(rules, facts, result, name))
        for name in names
        if name not in result.totals
    ]
    return PlacementExplanation(summary, _explain_ranked(rules, facts, result) + excluded)


def _while_misconfigured(name: str, decided: bool) -> ClusterExplanation:
    if decided:
        return ClusterExplanation(name, True, True, ["kept from the last good decisions"])
    return ClusterExplanation(name, False, False, ["not evaluated while the placement is misconfigured"])


def _explain_ranked(
    rules: PlacementRules, facts: PlacementFacts, result: SchedulingResult
) -> list[ClusterExplanation]:
    """The clusters that passed the filters."""
    positions = {cluster.name: position for position, cluster in enumerate(result.passed)}
    groups = {
        name: (index, group.name)
        for index, group in enumerate(result.choice.groups)
        for name in group.clusters
    }
    spreads = [_Spread(constraint, result) for constraint in rules.spec.spread_policy.spread_constraints]
    expired = set(result.expired_scores)
    last_chosen = max(
        (rank for rank, cluster in enumerate(result.ranked, 1) if cluster.name in groups), default=0
    )
    explanations = []
    for rank, cluster in enumerate(result.ranked, 1):
        name, filtered = cluster.name, result.filtered[cluster.name]
        if name in groups:
            index, title = groups[name]
            reasons = [f"in decision group {index}{f' ({title})' if title else ''}"]
        elif rank > last_chosen and len(groups) == rules.spec.number_of_clusters:
            reasons = [f"outranked: numberOfClusters is {len(groups)}"]
        else:
            violations = (spread.violation(cluster) for spread in spreads)
            reasons = [next(filter(None, violations), "skipped to keep the spread")]
        if filtered.taint:
            reasons.append(f"ranked after untainted clusters for its taint {filtered.taint}")
        if filtered.valid_until < LAST_DATE:
            reasons.append(
                f"evaluated again at {timestamp(filtered.valid_until)}, when a toleration or score expires"
            )
        reasons += [
            f"its score {score} has expired" for score in cluster.scores if f"{name}/{score}" in expired
        ]
        scores = [
            PrioritizerScore(prioritizer.name, prioritizer.weight, column[positions[name]])
            for prioritizer, column in zip(rules.prioritizers, result.score_columns, strict=True)
        ]
        decided = name in facts.previous.scores
        explanations.append(
            ClusterExplanation(name, name in groups, decided, reasons, rank, result.totals[name], scores)
        )
    return explanations


class _Spread:
    """How many clusters were chosen for each topology value of one constraint."""

    def __init__(self, constraint: SpreadConstraint, result: SchedulingResult) -> None:
        self._constraint = constraint
        self._counts: dict[str, int] = {}
        for cluster in result.passed:
            if (value := topology_value(constraint, cluster)) is not None:
                self._counts[value] = self._counts.get(value, 0) + (cluster.name in result.choice.scores)
        self._smallest = min(self._counts.values(), default=0)

    def violation(self, cluster: Candidate) -> str:
        """How choosing this cluster too would violate the constraint, if it would."""
        constraint = self._constraint
        key, value = constraint.topology_key, topology_value(constraint, cluster)
        if value is None:
            return f"spreadPolicy: it has no {constraint.topology_key_type.lower()} {key}"
        if self._counts[value] - self._smallest >= constraint.max_skew:
            return f"spreadPolicy: one more with {key}={value} would exceed maxSkew {constraint.max_skew}"
        return ""


def _exclusion_reasons(
    rules: PlacementRules, facts: PlacementFacts, result: SchedulingResult, name: str
) -> list[str]:
    if name not in facts.candidates:
        return ["the cluster is gone, or is being deleted"]
    if name not in result.filtered:
        sets = ", ".join(facts.scope.sets) or "none"
        return [f"not in a cluster set that the placement may use ({sets})"]
    if taint := result.filtered[name].taint:
        return [f"its taint {taint} is not tolerated"]
    failures = _predicate_failures(rules, facts.candidates[name], facts.now)
    return [f"predicates[{index}]: {failure}" for index, failure in enumerate(failures)]


def _predicate_failures(rules: PlacementRules, cluster: Candidate, now: float) -> Iterator[str]:
    """The first test that fails in each predicate."""
    evaluation = CelEvaluation(cluster, now)
    for predicate, compiled in zip(rules.spec.predicates, rules.predicates, strict=True):
        selector = predicate.required_cluster_selector
        labels = selector.label_selector or LabelSelector()
        exact_labels = [Requirement(key, "In", [value]) for key, value in labels.match_labels.items()]
        claims = selector.claim_selector.match_expressions if selector.claim_selector else []
        if unmet := (
            _unmet_requirement("label", exact_labels + labels.match_expressions, cluster.labels)
            or _unmet_requirement("claim", claims, cluster.claims)
        ):
            yield unmet
        elif failure := evaluation.first_failure(compiled):
            source = " ".join(failure.source.split())
            yield f"`{source}` failed: {failure.error}" if failure.error else f"`{source}` is false"


def _unmet_requirement(noun: str, requirements: Sequence[Requirement], values: Mapping[str, str]) -> str:
    for requirement in requirements:
        if not matcher(LabelSelector(match_expressions=[requirement]))(values):
            key, options = requirement.key, " or ".join(map(repr, requirement.values))
            demands = {"In": f"be {options}", "NotIn": f"not be {options}", "Exists": "exist"}
            found = repr(values[key]) if key in values else "absent"
            return f"{noun} {key} is {found}, but must {demands.get(requirement.operator, 'not exist')}"
    return ""
