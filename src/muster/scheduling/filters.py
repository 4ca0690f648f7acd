"""Whether a cluster qualifies for a placement: first its predicates, then the cluster's taints."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from muster.api.cluster import Taint
from muster.api.meta import Json
from muster.api.placement import Toleration
from muster.formats.cel import Budget, CostError, EvaluationError
from muster.scheduling.candidates import NEVER, Candidate, moment
from muster.scheduling.rules import Misconfigured, Rules, Selector

# Each overrun takes a tenth of a second from every tenant. This many show that the expression is at fault.
MAX_OVERRUNS = 10


class Verdict(NamedTuple):
    excluded_by: Literal["", "predicate", "taint"] = ""
    taint: str = ""  # The one that excludes the cluster or, if it passes, ranks it last.
    errors: tuple[tuple[int, str], ...] = ()  # The predicates whose CEL failed on it, by index.
    matched: int | None = None  # The predicate that it passed, where the placement uses CEL.
    overran: bool = False
    until: float = NEVER  # When time alone may change this.


PASSED = Verdict()
UNMATCHED = Verdict("predicate")


class Miss(NamedTuple):
    """The CEL expression that did not give true."""

    source: str
    error: EvaluationError | None = None


class Screen:
    """Judges clusters by one placement's rules. CEL runs once for each state of a cluster."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._known: dict[str, tuple[Candidate, Verdict]] = {}

    def judge(self, cluster: Candidate, chosen: bool, now: float) -> Verdict:
        verdict = self._match(cluster, now)
        taints = cluster.source.spec.taints
        if verdict.excluded_by or not taints:
            return verdict
        return _bear(verdict, taints, self.rules.spec.tolerations, chosen, now)

    def verdicts(
        self, clusters: Iterable[Candidate], chosen: Container[str], now: float
    ) -> Iterator[Verdict]:
        """One for each cluster. Raises Misconfigured rather than go on with CEL that costs too much."""
        overruns = 0
        for cluster in clusters:
            verdict = self.judge(cluster, cluster.name in chosen, now)
            if verdict.overran and (overruns := overruns + 1) >= MAX_OVERRUNS:
                index, error = verdict.errors[-1]
                raise Misconfigured(f"predicates[{index}]: {error}", "Predicate")
            yield verdict

    def judge_all(
        self, clusters: Sequence[Candidate], chosen: Container[str], now: float
    ) -> dict[str, Verdict]:
        """The same verdicts by name, and quicker where `matchLabels` rules out most of a fleet."""
        hopeful = self._with_required_labels(clusters)
        found = dict.fromkeys([each.name for each in clusters], UNMATCHED)
        found.update(zip(hopeful, self.verdicts(hopeful.values(), chosen, now), strict=True))
        return found

    def forget(self, name: str) -> None:
        self._known.pop(name, None)

    def _with_required_labels(self, clusters: Sequence[Candidate]) -> dict[str, Candidate]:
        selectors = [each.required_cluster_selector.label_selector for each in self.rules.spec.predicates]
        required = [next(iter(each.match_labels.items()), None) if each else None for each in selectors]
        if not required or not all(required):
            return {each.name: each for each in clusters}
        return {
            x.name: x for key, value in filter(None, required) for x in clusters if x.labels.get(key) == value
        }

    def _match(self, cluster: Candidate, now: float) -> Verdict:
        predicates = self.rules.predicates
        if not self.rules.has_cel:
            for predicate in predicates:
                if predicate.admits(cluster):
                    return PASSED
            return UNMATCHED if predicates else PASSED
        known = self._known.get(cluster.name)
        if not known or known[0] is not cluster or now > known[1].until:
            known = self._known[cluster.name] = cluster, _evaluate(predicates, cluster, now)
        return known[1]


class Evaluation:
    """Runs CEL on one cluster, and notes when the first score that it read expires."""

    def __init__(self, cluster: Candidate, now: float) -> None:
        self._cluster, self._now = cluster, now
        self._variables = {"managedCluster": cluster.json()}
        # One budget for all predicates: with one each, a long list of them could hold the process for minutes.
        self._budget = Budget()
        self.until = NEVER

    def miss(self, predicate: Selector) -> Miss | None:
        for program in predicate.programs:
            try:
                if not program.test(self._variables, scores=self._scores, budget=self._budget):
                    return Miss(program.source)
            except EvaluationError as error:
                return Miss(program.source, error)
        return None

    def _scores(self, name: str) -> list[Json] | None:
        scores = self._cluster.scores.get(name)
        if scores is None:
            return None
        if self._now > scores.until:
            raise EvaluationError(f"the AddOnPlacementScore {name} has expired")
        self.until = min(self.until, scores.until)
        return [{"name": key, "value": value} for key, value in scores.values.items()]


def _evaluate(predicates: Sequence[Selector], cluster: Candidate, now: float) -> Verdict:
    evaluation = Evaluation(cluster, now)
    errors: list[tuple[int, str]] = []
    overran = False
    for index, predicate in enumerate(predicates):
        if not predicate.admits(cluster):
            continue
        miss = evaluation.miss(predicate)
        if miss is None:
            return Verdict(matched=index, until=evaluation.until)
        if miss.error and not overran:
            errors.append((index, str(miss.error)))
            overran = isinstance(miss.error, CostError)
    return Verdict("predicate", "", tuple(errors), None, overran, evaluation.until)


def _bear(
    verdict: Verdict, taints: Iterable[Taint], tolerations: Sequence[Toleration], chosen: bool, now: float
) -> Verdict:
    for taint in taints:
        if taint.effect == "NoSelectIfNew" and chosen:
            continue
        ends = _tolerated_until(taint, tolerations, now)
        if now < ends:
            if ends < verdict.until:
                verdict = verdict._replace(until=ends)
            continue
        text = f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
        if taint.effect != "PreferNoSelect":
            return verdict._replace(excluded_by="taint", taint=text)
        verdict = verdict._replace(taint=text)
    return verdict


def _matches(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in (None, taint.effect)
        and toleration.key in ("", taint.key)
        and (
            toleration.operator == "Exists"
            or (toleration.operator in ("", "Equal") and toleration.value == taint.value)
        )
    )


def _tolerated_until(taint: Taint, tolerations: Sequence[Toleration], now: float) -> float:
    """A plain loop, since an outage taints a whole fleet and then this runs for every cluster and placement."""
    ends = -NEVER
    for each in tolerations:
        if _matches(each, taint):
            if each.toleration_seconds is None:
                return NEVER
            ends = max(
                ends, (moment(taint.time_added) if taint.time_added else now) + each.toleration_seconds
            )
    return ends
