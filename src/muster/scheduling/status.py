"""What a Placement's status says about its choice."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.placement import MISCONFIGURED, SATISFIED, GroupStatus, Placement, PlacementStatus
from muster.scheduling.pages import Page
from muster.scheduling.rules import Misconfigured, idle_toleration
from muster.scheduling.scheduler import Facts, Schedule

UNSCHEDULED = "NotAllDecisionsScheduled"
NONE_MATCHED = "NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate"
MAX_NAMED = 3


def scheduled(facts: Facts, result: Schedule) -> list[Condition]:
    count, generation = len(result.choice.scores), facts.placement.metadata.generation
    wanted = facts.placement.spec.number_of_clusters
    satisfied = count > 0 and count >= (wanted or 0)
    if satisfied:
        reason, message = "AllDecisionsScheduled", "All cluster decisions scheduled"
    elif count:
        reason, message = UNSCHEDULED, f"{(wanted or 0) - count} cluster decisions unscheduled"
    else:
        reason, message = _nothing_eligible(facts) or NONE_MATCHED
    notes = [*([] if satisfied or wanted == 0 else _obstacles(result)), *_warnings(facts, result)]
    return [
        condition(
            MISCONFIGURED, False, "Succeedconfigured", "Placement configurations check pass", generation
        ),
        condition(SATISFIED, satisfied, reason, "; ".join([message, *notes]), generation),
    ]


def misconfigured(facts: Facts, error: Misconfigured) -> list[Condition]:
    generation = facts.placement.metadata.generation
    if facts.previous.scores:
        reason, message = UNSCHEDULED, f"The last good decisions are kept until this is fixed: {error.detail}"
    else:
        reason, message = (None if facts.scope.fault else _nothing_eligible(facts)) or NONE_MATCHED
    return [
        condition(MISCONFIGURED, True, "Misconfigured", str(error), generation),
        condition(SATISFIED, False, reason, message, generation),
    ]


def refused(conditions: Sequence[Condition], error: Exception) -> list[Condition]:
    """The conditions for a choice that the API server would not let us write."""
    message = f"The decisions cannot be written: {error}"
    return [
        condition(SATISFIED, False, UNSCHEDULED, message, x.observed_generation) if x.type == SATISFIED else x
        for x in conditions
    ]


def updated(
    placement: Placement, conditions: Iterable[Condition], pages: Sequence[Page] | None
) -> PlacementStatus:
    """The whole status. Without pages, what it says about the decisions stays as it is."""
    status = replace(placement.status, conditions=merged(placement.status.conditions, *conditions))
    if pages is not None:
        groups: dict[int, GroupStatus] = {}
        for page in pages:
            group = groups.setdefault(page.group_index, GroupStatus(page.group_index, page.group_name))
            group.decisions.append(page.name)
            group.cluster_count += len(page.entries)
        status.decision_groups = list(groups.values())
        status.number_of_selected_clusters = sum(each.cluster_count for each in groups.values())
    return status


def _nothing_eligible(facts: Facts) -> tuple[str, str] | None:
    if not facts.scope.any_bound:
        return (
            "NoManagedClusterSetBindings",
            "No valid ManagedClusterSetBindings found in placement namespace",
        )
    if not facts.scope.sets:
        names = ",".join(facts.placement.spec.cluster_sets)
        return "NoIntersection", f"None of ManagedClusterSets [{names}] is bound to placement namespace"
    if not facts.members:
        names = ",".join(facts.scope.sets)
        return "AllManagedClusterSetsEmpty", f"All ManagedClusterSets [{names}] have no member ManagedCluster"
    return None


def _obstacles(result: Schedule) -> Iterable[str]:
    """What keeps out clusters that match the predicates."""
    taints = Counter(each.taint for each in result.verdicts.values() if each.excluded_by == "taint")
    for taint in sorted(taints, key=lambda each: (-taints[each], each))[:MAX_NAMED]:
        yield f"the taint {taint} is not tolerated on {_clusters(taints[taint])}"
    if left := len(result.passed) - len(result.choice.scores):
        yield f"spreadPolicy keeps out {_clusters(left)}"


def _warnings(facts: Facts, result: Schedule) -> Iterable[str]:
    if fault := idle_toleration(facts.placement.spec):
        yield fault
    if failed := [name for name, verdict in result.verdicts.items() if verdict.errors]:
        index, error = result.verdicts[min(failed)].errors[0]
        yield f"CEL failed on {_clusters(len(failed))} ({min(failed)}, predicates[{index}]: {error})"
    if expired := result.expired:
        more = f" and {len(expired) - MAX_NAMED} more" if len(expired) > MAX_NAMED else ""
        yield f"expired scores count as 0: {', '.join(expired[:MAX_NAMED])}{more}"


def _clusters(count: int) -> str:
    return f"{count} cluster{'' if count == 1 else 's'}"
