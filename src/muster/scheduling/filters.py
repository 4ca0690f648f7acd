"""Checks whether a cluster qualifies for a placement: first the predicates, then the cluster's taints."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from muster.api.cluster import Taint
from muster.api.meta import Json
from muster.api.placement import Toleration
from muster.formats.cel import Budget, CostError, EvaluationError
from muster.runtime.cpu import checkpoint
from muster.scheduling.candidates import NEVER, Candidate, unix_time_or_zero
from muster.scheduling.rules import PREDICATE_STAGE, CompiledSelector, Misconfigured, PlacementRules

# Each cluster on which CEL exceeds its budget takes a tenth of a second or more. This many show that the expression
# is at fault.
MAX_OVER_BUDGET = 10


class FilterResult(NamedTuple):
    """Whether one cluster qualifies."""

    excluded_by: Literal["", "predicate", "taint"] = ""
    taint: str = ""  # The one that excludes the cluster or, if it passes, ranks it last.
    errors: tuple[tuple[int, str], ...] = ()  # The predicates whose CEL failed on it, by index.
    matched: int | None = None  # The predicate that it passed, where the placement uses CEL.
    over_budget: bool = False
    valid_until: float = NEVER  # When a toleration or score that it depends on expires.


PASSED = FilterResult()
UNMATCHED = FilterResult("predicate")


class CelFailure(NamedTuple):
    """A CEL expression that was false, or raised an error."""

    source: str
    error: EvaluationError | None = None


class ClusterFilter:
    """Filters clusters by one placement's rules. CEL results are cached until the cluster changes."""

    def __init__(self, rules: PlacementRules) -> None:
        self.rules = rules
        self._cel_results: dict[str, tuple[Candidate, FilterResult]] = {}

    def check(self, cluster: Candidate, chosen: bool, now: float) -> FilterResult:
        result = self._check_predicates(cluster, now)
        taints = cluster.source.spec.taints
        if result.excluded_by or not taints:
            return result
        return _check_taints(result, taints, self.rules.spec.tolerations, chosen, now)

    def check_each(
        self, clusters: Iterable[Candidate], chosen: Container[str], now: float
    ) -> Iterator[FilterResult]:
        """One result for each cluster. Raises Misconfigured once CEL has proved too expensive."""
        over_budget = 0
        for cluster in clusters:
            checkpoint()
            result = self.check(cluster, cluster.name in chosen, now)
            if result.over_budget and (over_budget := over_budget + 1) >= MAX_OVER_BUDGET:
                index, error = result.errors[-1]
                raise Misconfigured(f"predicates[{index}]: {error}", PREDICATE_STAGE)
            yield result

    def check_all(
        self, clusters: Sequence[Candidate], chosen: Container[str], now: float
    ) -> dict[str, FilterResult]:
        """The same results by name, and faster where `matchLabels` rules out most of a fleet."""
        possible = self._with_required_labels(clusters)
        results = dict.fromkeys([cluster.name for cluster in clusters], UNMATCHED)
        results.update(zip(possible, self.check_each(possible.values(), chosen, now), strict=True))
        return results

    def forget(self, name: str) -> None:
        self._cel_results.pop(name, None)

    def _with_required_labels(self, clusters: Sequence[Candidate]) -> dict[str, Candidate]:
        """The clusters that have the first `matchLabels` entry of some predicate. No other can pass."""
        predicates = self.rules.spec.predicates
        selectors = [predicate.required_cluster_selector.label_selector for predicate in predicates]
        required = [
            next(iter(selector.match_labels.items()), None) if selector else None for selector in selectors
        ]
        if not required or not all(required):
            return {cluster.name: cluster for cluster in clusters}
        possible: dict[str, Candidate] = {}
        for key, value in dict.fromkeys(filter(None, required)):
            checkpoint()
            possible |= {cluster.name: cluster for cluster in clusters if cluster.labels.get(key) == value}
        return possible

    def _check_predicates(self, cluster: Candidate, now: float) -> FilterResult:
        predicates = self.rules.predicates
        if not self.rules.has_cel:
            for predicate in predicates:
                if predicate.matches_labels_and_claims(cluster):
                    return PASSED
            return UNMATCHED if predicates else PASSED
        cached = self._cel_results.get(cluster.name)
        if not cached or cached[0] is not cluster or now > cached[1].valid_until:
            cached = self._cel_results[cluster.name] = cluster, _check_with_cel(predicates, cluster, now)
        return cached[1]


class CelEvaluation:
    """Runs CEL on one cluster, and records when the first score that it read expires."""

    def __init__(self, cluster: Candidate, now: float) -> None:
        self._cluster, self._now = cluster, now
        self._variables = {"managedCluster": cluster.json()}
        # One budget for all predicates: with one each, a long list of them could take minutes for each cluster.
        self._budget = Budget(checkpoint=checkpoint)
        self.valid_until = NEVER

    def first_failure(self, predicate: CompiledSelector) -> CelFailure | None:
        for program in predicate.programs:
            try:
                if not program.test(self._variables, scores=self._scores, budget=self._budget):
                    return CelFailure(program.source)
            except EvaluationError as error:
                return CelFailure(program.source, error)
        return None

    def _scores(self, name: str) -> list[Json] | None:
        scores = self._cluster.scores.get(name)
        if scores is None:
            return None
        if self._now > scores.valid_until:
            raise EvaluationError(f"the AddOnPlacementScore {name} has expired")
        self.valid_until = min(self.valid_until, scores.valid_until)
        return [{"name": key, "value": value} for key, value in scores.values.items()]


def _check_with_cel(predicates: Sequence[CompiledSelector], cluster: Candidate, now: float) -> FilterResult:
    evaluation = CelEvaluation(cluster, now)
    errors: list[tuple[int, str]] = []
    over_budget = False
    for index, predicate in enumerate(predicates):
        if not predicate.matches_labels_and_claims(cluster):
            continue
        failure = evaluation.first_failure(predicate)
        if failure is None:
            return FilterResult(matched=index, valid_until=evaluation.valid_until)
        if failure.error and not over_budget:
            errors.append((index, str(failure.error)))
            over_budget = isinstance(failure.error, CostError)
    return FilterResult("predicate", "", tuple(errors), None, over_budget, evaluation.valid_until)


def _check_taints(
    result: FilterResult, taints: Iterable[Taint], tolerations: Sequence[Toleration], chosen: bool, now: float
) -> FilterResult:
    for taint in taints:
        if taint.effect == "NoSelectIfNew" and chosen:
            continue
        tolerated_until = _tolerated_until(taint, tolerations, now)
        if now < tolerated_until:
            if tolerated_until < result.valid_until:
                result = result._replace(valid_until=tolerated_until)
            continue
        text = f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
        if taint.effect != "PreferNoSelect":
            return result._replace(excluded_by="taint", taint=text)
        result = result._replace(taint=text)
    return result


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in (None, taint.effect)
        and toleration.key in ("", taint.key)
        and (
            toleration.operator == "Exists"
            or (toleration.operator in ("", "Equal") and toleration.value == taint.value)
        )
    )


def _tolerated_until(taint: Taint, tolerations: Sequence[Toleration], now: float) -> float:
    # A plain loop for speed: an outage taints a whole fleet, and then this runs for every cluster and placement.
    latest = -NEVER
    for toleration in tolerations:
        if _tolerates(toleration, taint):
            if toleration.toleration_seconds is None:
                return NEVER
            added = unix_time_or_zero(taint.time_added) if taint.time_added else now
            latest = max(latest, added + toleration.toleration_seconds)
    return latest
