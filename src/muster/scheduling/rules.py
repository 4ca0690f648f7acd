"""Validates and compiles a Placement's spec. All of it is validated, even if no cluster is eligible."""

from dataclasses import dataclass
from typing import NamedTuple

from muster.api.meta import LabelSelector
from muster.api.placement import (
    AddOnScore,
    ClusterSelector,
    GroupSelector,
    PlacementSpec,
    PrioritizerPolicy,
    Toleration,
)
from muster.api.reasons import placement as reasons
from muster.errors import MusterError
from muster.formats.cel import CompileError, Dialect, Program, compile_expression
from muster.kube.selectors import Matcher, SelectorError, keys_of, matcher
from muster.runtime.cpu import checkpoint
from muster.scheduling.candidates import Candidate, ClusterAspect

RESOURCE_PRIORITIZERS = {"ResourceAllocatableCPU": "cpu", "ResourceAllocatableMemory": "memory"}
BUILT_IN_PRIORITIZERS = ("Steady", "Balance", *RESOURCE_PRIORITIZERS, "Spread")
MAX_CEL_CHARACTERS = 50_000
MAX_CEL_EXPRESSIONS = 200
# The scheduling stages that the message of PlacementMisconfigured can begin with.
PREDICATE_STAGE = "Predicate"
TAINT_STAGE = "TaintToleration"


class Misconfigured(MusterError):
    """A placement that cannot be scheduled as it is written."""

    reason = reasons.MISCONFIGURED

    def __init__(self, detail: str, stage: str = "") -> None:
        super().__init__(f"{stage}:{detail}")
        self.detail = detail


class CompiledSelector(NamedTuple):
    """A predicate, or the selector of a decision group."""

    labels: Matcher | None
    claims: Matcher | None
    programs: tuple[Program, ...] = ()

    def matches_labels_and_claims(self, cluster: Candidate) -> bool:
        labels, claims, _ = self
        return (not labels or labels(cluster.labels)) and (not claims or claims(cluster.claims))


class WeightedPrioritizer(NamedTuple):
    name: str
    weight: int
    add_on: AddOnScore | None = None


@dataclass(frozen=True)
class PlacementRules:
    """A Placement's spec in the form that the scheduler runs."""

    spec: PlacementSpec
    predicates: list[CompiledSelector]
    prioritizers: list[WeightedPrioritizer]
    groups: list[tuple[str, CompiledSelector]]
    group_size: int | str
    has_cel: bool
    depends_on: ClusterAspect


def compile_rules(spec: PlacementSpec) -> PlacementRules:
    """Raises Misconfigured."""
    if (spec.number_of_clusters or 0) < 0:
        raise Misconfigured(f"numberOfClusters is {spec.number_of_clusters}; it cannot be negative")
    predicates = _compile_predicates([predicate.required_cluster_selector for predicate in spec.predicates])
    for index, toleration in enumerate(spec.tolerations):
        _check_toleration(toleration, f"tolerations[{index}]")
    prioritizers = _compile_prioritizers(spec.prioritizer_policy)
    strategy = spec.decision_strategy.group_strategy
    groups = [
        (group.group_name, _compile_selector(group.group_cluster_selector, f"decisionGroups[{index}]"))
        for index, group in enumerate(strategy.decision_groups)
    ]
    size = strategy.clusters_per_decision_group
    if isinstance(size, str) and not size.endswith("%"):
        raise Misconfigured(f'clustersPerDecisionGroup is the string "{size}"; drop the quotes or add a %')
    has_cel = any(predicate.programs for predicate in predicates)
    depends_on = ~ClusterAspect(0) if has_cel else ClusterAspect.SELECTION
    for prioritizer in prioritizers:
        if prioritizer.add_on:
            depends_on |= ClusterAspect.SCORES
        elif prioritizer.name in RESOURCE_PRIORITIZERS:
            depends_on |= ClusterAspect.RESOURCES
    return PlacementRules(spec, predicates, prioritizers, groups, size, has_cel, depends_on)


def label_keys_used(spec: PlacementSpec) -> set[str]:
    """The cluster labels that the spec depends on, apart from those that its CEL and its sets read."""
    selectors: list[GroupSelector] = [predicate.required_cluster_selector for predicate in spec.predicates]
    selectors += [
        group.group_cluster_selector for group in spec.decision_strategy.group_strategy.decision_groups
    ]
    topology_keys = {constraint.topology_key for constraint in spec.spread_policy.spread_constraints}
    return topology_keys.union(*(keys_of(selector.label_selector) for selector in selectors))


def toleration_warning(spec: PlacementSpec) -> str:
    """Names a toleration whose operator is misspelt, if there is one. It is valid, but matches no taint."""
    for index, toleration in enumerate(spec.tolerations):
        if (operator := toleration.operator) not in ("", "Equal", "Exists"):
            return f"tolerations[{index}] matches nothing: its operator is {operator!r}, not Equal or Exists"
    return ""


def _compile_predicates(selectors: list[ClusterSelector]) -> list[CompiledSelector]:
    sources = [
        selector.cel_selector.cel_expressions if selector.cel_selector else [] for selector in selectors
    ]
    lengths = [len(source) for expressions in sources for source in expressions]
    if len(lengths) > MAX_CEL_EXPRESSIONS or sum(lengths) > MAX_CEL_CHARACTERS:
        limit = f"{MAX_CEL_EXPRESSIONS} expressions or {MAX_CEL_CHARACTERS:,} characters"
        raise Misconfigured(f"the placement's CEL is past the limit of {limit} in all", PREDICATE_STAGE)
    compiled = []
    for index, selector in enumerate(selectors):
        path = f"predicates[{index}]"
        labels, claims, _ = _compile_selector(selector, path, PREDICATE_STAGE)
        programs = tuple(
            _compile_cel(source, f"{path}.celExpressions[{position}]")
            for position, source in enumerate(sources[index])
        )
        compiled.append(CompiledSelector(labels, claims, programs))
    return compiled


def _compile_cel(source: str, path: str) -> Program:
    checkpoint()
    try:
        return compile_expression(source, Dialect.PLACEMENT)
    except CompileError as error:
        raise Misconfigured(f"{path}: {error}", PREDICATE_STAGE) from None


def _compile_selector(selector: GroupSelector, path: str, stage: str = "") -> CompiledSelector:
    checkpoint()
    labels, claims = selector.label_selector, selector.claim_selector
    try:
        return CompiledSelector(
            matcher(labels) if labels else None,
            matcher(LabelSelector(match_expressions=claims.match_expressions)) if claims else None,
        )
    except SelectorError as error:
        raise Misconfigured(f"{path}: {error}", stage) from None


def _check_toleration(toleration: Toleration, path: str) -> None:
    if not toleration.key and toleration.operator != "Exists":
        raise Misconfigured(f"{path}: an empty key needs the operator Exists", TAINT_STAGE)
    if toleration.operator == "Exists" and toleration.value:
        raise Misconfigured(f"{path}: the operator Exists takes no value", TAINT_STAGE)


def _compile_prioritizers(policy: PrioritizerPolicy) -> list[WeightedPrioritizer]:
    if policy.mode not in ("", "Additive", "Exact"):
        raise Misconfigured(f"{policy.mode!r} is not a prioritizer mode; use Additive or Exact")
    weights = {} if policy.mode == "Exact" else {"Steady": 1, "Balance": 1}
    add_ons = []
    for prioritizer in policy.configurations:
        source = prioritizer.score_coordinate
        if source.type == "BuiltIn":
            weights[source.built_in] = prioritizer.weight
        elif prioritizer.weight:
            if not source.add_on:
                raise Misconfigured("a scoreCoordinate of type AddOn needs the field addOn")
            name = f"AddOn/{source.add_on.resource_name}/{source.add_on.score_name}"
            add_ons.append(WeightedPrioritizer(name, prioritizer.weight, source.add_on))
    built_in = [WeightedPrioritizer(name, weight) for name, weight in weights.items() if weight]
    for name, _, _ in built_in:
        if name not in BUILT_IN_PRIORITIZERS:
            raise Misconfigured(
                f"{name!r} is not a built-in prioritizer; use {', '.join(BUILT_IN_PRIORITIZERS)}"
            )
    return built_in + add_ons
