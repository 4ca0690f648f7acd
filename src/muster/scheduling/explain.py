"""Why a placement chooses what it does, in words. It runs the scheduler itself, and writes nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.meta import LabelSelector, Requirement
from muster.api.placement import SpreadConstraint
from muster.api.times import timestamp
from muster.kube.selectors import matcher
from muster.scheduling import spread, status
from muster.scheduling.candidates import Candidate
from muster.scheduling.filters import Evaluation, Screen
from muster.scheduling.rules import Misconfigured, Rules, compile_rules
from muster.scheduling.scheduler import Facts, Schedule, schedule

LAST_DATE = 253402300799  # The end of the year 9999. A toleration can outlast it.


@dataclass(frozen=True)
class Term:
    prioritizer: str
    weight: int
    score: int


@dataclass(frozen=True)
class Account:
    """One cluster's fate."""

    cluster: str
    chosen: bool  # By the scheduler, were it to run now.
    decided: bool  # By the stored decisions.
    reasons: list[str]
    rank: int | None = None
    total: int | None = None
    terms: list[Term] = field(default_factory=list)


@dataclass(frozen=True)
class Explanation:
    summary: list[str]
    clusters: list[Account]  # Those that qualify in rank order, then the others by name.


def explain(facts: Facts) -> Explanation:
    decided = facts.previous.scores
    names = sorted(facts.everyone.keys() | decided.keys())
    summary = []
    if facts.placement.frozen:
        cause = "it is being deleted" if facts.placement.deleting else "an annotation disables its scheduling"
        summary.append(f"Its decisions are left alone, because {cause}.")
    try:
        rules = compile_rules(facts.placement.spec)
        result = schedule(Screen(rules), facts)
    except Misconfigured as error:
        summary.append(f"Misconfigured: {error.detail}")
        kept, barred = "kept from the last good decisions", "not judged while the placement is misconfigured"
        return Explanation(
            summary,
            [Account(x, x in decided, x in decided, [kept if x in decided else barred]) for x in names],
        )
    summary.append(status.scheduled(facts, result)[-1].message)
    if result.choice.scores.keys() != decided.keys():
        summary.append("The stored decisions differ from what the scheduler would choose now.")
    passed = _ranked(rules, facts, result)
    excluded = [
        Account(name, False, name in decided, _exclusion(rules, facts, result, name))
        for name in names
        if name not in result.totals
    ]
    return Explanation(summary, passed + excluded)


def _ranked(rules: Rules, facts: Facts, result: Schedule) -> list[Account]:
    positions = {each.name: at for at, each in enumerate(result.passed)}
    groups = {name: (at, x.name) for at, x in enumerate(result.choice.groups) for name in x.clusters}
    constraints, expired = rules.spec.spread_policy.spread_constraints, set(result.expired)
    tallies = [_tally(each, result) for each in constraints]
    last_chosen = max((at for at, each in enumerate(result.ranked, 1) if each.name in groups), default=0)
    accounts = []
    for rank, cluster in enumerate(result.ranked, 1):
        name, verdict = cluster.name, result.verdicts[cluster.name]
        if name in groups:
            index, title = groups[name]
            reasons = [f"in decision group {index}{f' ({title})' if title else ''}"]
        elif rank > last_chosen and len(groups) == rules.spec.number_of_clusters:
            reasons = [f"outranked: numberOfClusters is {len(groups)}"]
        else:
            crowding = (_crowding(x, tally, cluster) for x, tally in zip(constraints, tallies, strict=True))
            reasons = [next(filter(None, crowding), "passed over to keep the spread")]
        if verdict.taint:
            reasons.append(f"ranked after untainted clusters for its taint {verdict.taint}")
        if verdict.until < LAST_DATE:
            reasons.append(f"judged again at {timestamp(verdict.until)}, when a toleration or score ends")
        reasons += [f"its score {x} has expired" for x in cluster.scores if f"{name}/{x}" in expired]
        terms = [
            Term(each.name, each.weight, column[positions[name]])
            for each, column in zip(rules.prioritizers, result.columns, strict=True)
        ]
        decided = name in facts.previous.scores
        accounts.append(Account(name, name in groups, decided, reasons, rank, result.totals[name], terms))
    return accounts


def _tally(constraint: SpreadConstraint, result: Schedule) -> tuple[dict[str, int], int]:
    """How many were chosen for each value, and the smallest such count."""
    counts: dict[str, int] = {}
    for each in result.passed:
        if (value := spread.topology(constraint, each)) is not None:
            counts[value] = counts.get(value, 0) + (each.name in result.choice.scores)
    return counts, min(counts.values(), default=0)


def _crowding(constraint: SpreadConstraint, tally: tuple[dict[str, int], int], cluster: Candidate) -> str:
    key, value, (counts, least) = constraint.topology_key, spread.topology(constraint, cluster), tally
    if value is None:
        return f"spreadPolicy: it has no {constraint.topology_key_type.lower()} {key}"
    if counts[value] - least >= constraint.max_skew:
        return f"spreadPolicy: one more with {key}={value} would exceed maxSkew {constraint.max_skew}"
    return ""


def _exclusion(rules: Rules, facts: Facts, result: Schedule, name: str) -> list[str]:
    if name not in facts.everyone:
        return ["the cluster is gone, or is being deleted"]
    if name not in result.verdicts:
        sets = ", ".join(facts.scope.sets) or "none"
        return [f"not in a cluster set that the placement may use ({sets})"]
    if taint := result.verdicts[name].taint:
        return [f"its taint {taint} is not tolerated"]
    return [f"predicates[{at}]: {x}" for at, x in enumerate(_misses(rules, facts.everyone[name], facts.now))]


def _misses(rules: Rules, cluster: Candidate, now: float) -> Iterator[str]:
    """The first part that fails, in each predicate."""
    evaluation = Evaluation(cluster, now)
    for predicate, compiled in zip(rules.spec.predicates, rules.predicates, strict=True):
        selector = predicate.required_cluster_selector
        labels = selector.label_selector or LabelSelector()
        tests = [Requirement(key, "In", [value]) for key, value in labels.match_labels.items()]
        claims = selector.claim_selector.match_expressions if selector.claim_selector else []
        if unmet := (
            _unmet("label", tests + labels.match_expressions, cluster.labels)
            or _unmet("claim", claims, cluster.claims)
        ):
            yield unmet
        elif miss := evaluation.miss(compiled):
            source = " ".join(miss.source.split())
            yield f"`{source}` failed: {miss.error}" if miss.error else f"`{source}` is false"


def _unmet(what: str, requirements: Sequence[Requirement], values: Mapping[str, str]) -> str:
    for each in requirements:
        if not matcher(LabelSelector(match_expressions=[each]))(values):
            listed = " or ".join(map(repr, each.values))
            demand = {"In": f"be {listed}", "NotIn": f"not be {listed}", "Exists": "exist"}
            found = repr(values[each.key]) if each.key in values else "absent"
            return f"{what} {each.key} is {found}, but must {demand.get(each.operator, 'not exist')}"
    return ""
