"""A Placement's spec, checked and compiled. All of it is checked, whether or not any cluster is eligible."""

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
from muster.errors import MusterError
from muster.formats.cel import CompileError, Dialect, Program, compile_expression
from muster.kube.selectors import Matcher, SelectorError, keys_of, matcher
from muster.scheduling.candidates import Aspect, Candidate

RESOURCES = {"ResourceAllocatableCPU": "cpu", "ResourceAllocatableMemory": "memory"}
BUILT_IN = ("Steady", "Balance", *RESOURCES, "Spread")
# Compiling cannot be interrupted, so one placement may ask for only so much of it.
MAX_CEL_CHARACTERS = 50_000
MAX_CEL_EXPRESSIONS = 200


class Misconfigured(MusterError):
    """A placement that cannot be scheduled as it is written."""

    def __init__(self, detail: str, stage: str = "") -> None:
        super().__init__(f"{stage}:{detail}")
        self.detail = detail


class Selector(NamedTuple):
    labels: Matcher | None
    claims: Matcher | None
    programs: tuple[Program, ...] = ()

    def admits(self, cluster: Candidate) -> bool:
        """The verdict of the parts other than CEL."""
        labels, claims, _ = self
        return (not labels or labels(cluster.labels)) and (not claims or claims(cluster.claims))


class Weighted(NamedTuple):
    name: str
    weight: int
    add_on: AddOnScore | None = None


@dataclass(frozen=True)
class Rules:
    spec: PlacementSpec
    predicates: list[Selector]
    prioritizers: list[Weighted]
    groups: list[tuple[str, Selector]]
    group_size: int | str
    has_cel: bool
    reads: Aspect


def compile_rules(spec: PlacementSpec) -> Rules:
    """Raises Misconfigured."""
    if (spec.number_of_clusters or 0) < 0:
        raise Misconfigured(f"numberOfClusters is {spec.number_of_clusters}; it cannot be negative")
    predicates = _predicates([each.required_cluster_selector for each in spec.predicates])
    for index, toleration in enumerate(spec.tolerations):
        _check_toleration(toleration, f"tolerations[{index}]")
    prioritizers = _prioritizers(spec.prioritizer_policy)
    strategy = spec.decision_strategy.group_strategy
    groups = [
        (each.group_name, _selector(each.group_cluster_selector, f"decisionGroups[{index}]"))
        for index, each in enumerate(strategy.decision_groups)
    ]
    size = strategy.clusters_per_decision_group
    if isinstance(size, str) and not size.endswith("%"):
        raise Misconfigured(f'clustersPerDecisionGroup is the string "{size}"; drop the quotes or add a %')
    has_cel = any(each.programs for each in predicates)
    reads = ~Aspect(0) if has_cel else Aspect.SELECTION
    for each in prioritizers:
        reads |= Aspect.SCORES if each.add_on else Aspect.RESOURCES if each.name in RESOURCES else reads
    return Rules(spec, predicates, prioritizers, groups, size, has_cel, reads)


def labels_read(spec: PlacementSpec) -> set[str]:
    """Apart from those that its CEL and its sets read."""
    selectors: list[GroupSelector] = [each.required_cluster_selector for each in spec.predicates]
    selectors += [x.group_cluster_selector for x in spec.decision_strategy.group_strategy.decision_groups]
    spread = {each.topology_key for each in spec.spread_policy.spread_constraints}
    return spread.union(*(keys_of(each.label_selector) for each in selectors))


def idle_toleration(spec: PlacementSpec) -> str:
    """Names a toleration whose operator is misspelt, if there is one. It is valid, but matches no taint."""
    for index, each in enumerate(spec.tolerations):
        if each.operator not in ("", "Equal", "Exists"):
            return f"tolerations[{index}] matches nothing: its operator is {each.operator!r}, not Equal or Exists"
    return ""


def _predicates(selectors: list[ClusterSelector]) -> list[Selector]:
    sources = [each.cel_selector.cel_expressions if each.cel_selector else [] for each in selectors]
    lengths = [len(source) for each in sources for source in each]
    if len(lengths) > MAX_CEL_EXPRESSIONS or sum(lengths) > MAX_CEL_CHARACTERS:
        limit = f"{MAX_CEL_EXPRESSIONS} expressions or {MAX_CEL_CHARACTERS:,} characters"
        raise Misconfigured(f"the placement's CEL is past the limit of {limit} in all", "Predicate")
    compiled = []
    for index, selector in enumerate(selectors):
        where = f"predicates[{index}]"
        labels, claims, _ = _selector(selector, where, "Predicate")
        programs = (_program(x, f"{where}.celExpressions[{at}]") for at, x in enumerate(sources[index]))
        compiled.append(Selector(labels, claims, tuple(programs)))
    return compiled


def _program(source: str, where: str) -> Program:
    try:
        return compile_expression(source, Dialect.PLACEMENT)
    except CompileError as error:
        raise Misconfigured(f"{where}: {error}", "Predicate") from None


def _selector(selector: GroupSelector, where: str, stage: str = "") -> Selector:
    labels, claims = selector.label_selector, selector.claim_selector
    try:
        return Selector(
            matcher(labels) if labels else None,
            matcher(LabelSelector(match_expressions=claims.match_expressions)) if claims else None,
        )
    except SelectorError as error:
        raise Misconfigured(f"{where}: {error}", stage) from None


def _check_toleration(toleration: Toleration, where: str) -> None:
    if not toleration.key and toleration.operator != "Exists":
        fault = "an empty key needs the operator Exists"
    elif toleration.operator == "Exists" and toleration.value:
        fault = "the operator Exists takes no value"
    else:
        return
    raise Misconfigured(f"{where}: {fault}", "TaintToleration")


def _prioritizers(policy: PrioritizerPolicy) -> list[Weighted]:
    if policy.mode not in ("", "Additive", "Exact"):
        raise Misconfigured(f"{policy.mode!r} is not a prioritizer mode; use Additive or Exact")
    weights = {} if policy.mode == "Exact" else {"Steady": 1, "Balance": 1}
    add_ons = []
    for each in policy.configurations:
        source = each.score_coordinate
        if source.type == "BuiltIn":
            weights[source.built_in] = each.weight
        elif each.weight:
            if not source.add_on:
                raise Misconfigured("a scoreCoordinate of type AddOn needs the field addOn")
            name = f"AddOn/{source.add_on.resource_name}/{source.add_on.score_name}"
            add_ons.append(Weighted(name, each.weight, source.add_on))
    built_in = [Weighted(name, weight) for name, weight in weights.items() if weight]
    for name, _, _ in built_in:
        if name not in BUILT_IN:
            raise Misconfigured(f"{name!r} is not a built-in prioritizer; use {', '.join(BUILT_IN)}")
    return built_in + add_ons
