"""Builds a Placement's conditions and status."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.placement import MISCONFIGURED, SATISFIED, GroupStatus, Placement, PlacementStatus
from muster.api.reasons import placement as reasons
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.pages import DecisionPage
from muster.scheduling.rules import Misconfigured, toleration_warning
from muster.scheduling.scheduler import SchedulingResult
from muster.text import counted, listed

MAX_NAMED = 3
_NONE_MATCHED = reasons.NO_CLUSTER_MATCHED, "No ManagedCluster matches any of the cluster predicate"


def scheduled_conditions(facts: PlacementFacts, result: SchedulingResult) -> list[Condition]:
    count, generation = len(result.choice.scores), facts.placement.metadata.generation
    wanted = facts.placement.spec.number_of_clusters
    satisfied = count > 0 and count >= (wanted or 0)
    if satisfied:
        reason, message = reasons.ALL_DECISIONS_SCHEDULED, "All cluster decisions scheduled"
    elif count:
        reason = reasons.NOT_ALL_DECISIONS_SCHEDULED
        message = f"{(wanted or 0) - count} cluster decisions unscheduled"
    else:
        reason, message = _empty_scope(facts) or _NONE_MATCHED
    notes = [*([] if satisfied or wanted == 0 else _exclusions(result)), *_warnings(facts, result)]
    return [
        condition(
            MISCONFIGURED, False, reasons.CONFIGURED, "Placement configurations check pass", generation
        ),
        condition(SATISFIED, satisfied, reason, "; ".join([message, *notes]), generation),
    ]


def misconfigured_conditions(facts: PlacementFacts, error: Misconfigured) -> list[Condition]:
    generation = facts.placement.metadata.generation
    if facts.previous.scores:
        reason = reasons.NOT_ALL_DECISIONS_SCHEDULED
        message = f"The last good decisions are kept until this is fixed: {error.detail}"
    else:
        reason, message = (None if facts.scope.error else _empty_scope(facts)) or _NONE_MATCHED
    return [
        condition(MISCONFIGURED, True, error.reason, str(error), generation),
        condition(SATISFIED, False, reason, message, generation),
    ]


def refused_conditions(conditions: Sequence[Condition], error: Exception) -> list[Condition]:
    """The conditions for a choice whose decisions the API server refuses."""
    reason, message = reasons.NOT_ALL_DECISIONS_SCHEDULED, f"The decisions cannot be written: {error}"
    return [
        condition(SATISFIED, False, reason, message, old.observed_generation)
        if old.type == SATISFIED
        else old
        for old in conditions
    ]


def updated_status(
    placement: Placement, conditions: Iterable[Condition], pages: Sequence[DecisionPage] | None
) -> PlacementStatus:
    """The whole status. Without pages, what it says about the decisions is unchanged."""
    status = replace(placement.status, conditions=merged(placement.status.conditions, *conditions))
    if pages is not None:
        groups: dict[int, GroupStatus] = {}
        for page in pages:
            group = groups.setdefault(page.group_index, GroupStatus(page.group_index, page.group_name))
            group.decisions.append(page.name)
            group.cluster_count += len(page.entries)
        status.decision_groups = list(groups.values())
        status.number_of_selected_clusters = sum(group.cluster_count for group in groups.values())
    return status


def _empty_scope(facts: PlacementFacts) -> tuple[str, str] | None:
    """The reason and message if the placement has no clusters to choose from."""
    if not facts.scope.any_bound:
        return reasons.NO_SET_BINDINGS, "No valid ManagedClusterSetBindings found in placement namespace"
    if not facts.scope.sets:
        names = ",".join(facts.placement.spec.cluster_sets)
        return (
            reasons.NO_INTERSECTION,
            f"None of ManagedClusterSets [{names}] is bound to placement namespace",
        )
    if not facts.members:
        names = ",".join(facts.scope.sets)
        return reasons.ALL_SETS_EMPTY, f"All ManagedClusterSets [{names}] have no member ManagedCluster"
    return None


def _exclusions(result: SchedulingResult) -> Iterable[str]:
    """Why clusters that match the predicates are not chosen."""
    taints = Counter(
        filtered.taint for filtered in result.filtered.values() if filtered.excluded_by == "taint"
    )
    for taint in sorted(taints, key=lambda taint: (-taints[taint], taint))[:MAX_NAMED]:
        yield f"the taint {taint} is not tolerated on {counted(taints[taint], 'cluster')}"
    if skipped := len(result.passed) - len(result.choice.scores):
        yield f"spreadPolicy keeps out {counted(skipped, 'cluster')}"


def _warnings(facts: PlacementFacts, result: SchedulingResult) -> Iterable[str]:
    if warning := toleration_warning(facts.placement.spec):
        yield warning
    if failed := [name for name, filtered in result.filtered.items() if filtered.errors]:
        index, error = result.filtered[min(failed)].errors[0]
        yield f"CEL failed on {counted(len(failed), 'cluster')} ({min(failed)}, predicates[{index}]: {error})"
    if result.expired_scores:
        yield f"expired scores count as 0: {listed(result.expired_scores, MAX_NAMED)}"
