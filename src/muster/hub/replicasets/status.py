"""Pure: a replica set's status, from its plan."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from muster.api.conditions import condition, merged
from muster.api.meta import Condition
from muster.api.reasons import replicaset as reasons
from muster.api.replicaset import (
    DELETING,
    ROLLED_OUT,
    STALLED,
    VERIFIED,
    WORKS_APPLIED,
    ManifestWorkReplicaSet,
    PlacementSummary,
    ReplicaSetStatus,
    Summary,
)
from muster.hub.replicasets.plan import ReplicaSetPlan
from muster.rollout.engine import RolloutState, unknown_groups
from muster.scheduling.selection import PlacementSelection, SelectionProblem
from muster.text import counted, listed
from muster.works.counts import WorkCounts, count_works

MAX_NAMED_CLUSTERS = 3
MAX_CAUSE_LENGTH = 300
_WORST_FIRST = RolloutState.FAILED, RolloutState.TIMED_OUT, RolloutState.BLOCKED, RolloutState.PROGRESSING


def status_of(
    replica_set: ManifestWorkReplicaSet, plan: ReplicaSetPlan, deselected: Mapping[str, str], error: str
) -> ReplicaSetStatus:
    """`deselected` says why each such cluster still has a work. `error` is that of a failed request."""
    counts = _count(plan, plan.targets)
    conditions = _verified(plan), _rolled_out(plan, deselected, error), _applied(plan, counts), _stalled(plan)
    placements = []
    for selection in (rollout.selection for rollout in plan.rollouts):
        summary = _summary(_count(plan, selection.clusters), len(selection.clusters))
        groups = f"{len(selection.groups)} ({summary.total} / {summary.desired_total} clusters applied)"
        placements.append(PlacementSummary(selection.placement, groups, summary))
    return ReplicaSetStatus(_merged(replica_set, conditions), _summary(counts, len(plan.targets)), placements)


def status_without_spec(replica_set: ManifestWorkReplicaSet) -> ReplicaSetStatus:
    message = "The replica set has no spec, so its works are left as they are"
    conditions = [
        condition(VERIFIED, False, reasons.DECISION_NOT_FOUND, message),
        condition(ROLLED_OUT, False, reasons.PROGRESSING, message),
    ]
    return replace(replica_set.status, conditions=_merged(replica_set, conditions))


def status_while_deleting(
    replica_set: ManifestWorkReplicaSet, remaining: Mapping[str, str]
) -> ReplicaSetStatus:
    message = f"{len(remaining)} left: {_list_causes(remaining)}"
    deleting = condition(DELETING, True, reasons.WORKS_REMAINING, message)
    return replace(replica_set.status, conditions=_merged(replica_set, [deleting]))


def _merged(replica_set: ManifestWorkReplicaSet, updates: Iterable[Condition]) -> list[Condition]:
    observed = (replace(update, observed_generation=replica_set.metadata.generation) for update in updates)
    return merged(replica_set.status.conditions, *observed)


def _count(plan: ReplicaSetPlan, clusters: Iterable[str]) -> WorkCounts:
    targets = (plan.targets[cluster] for cluster in clusters)
    return count_works([target.work for target in targets if target.work and target.up_to_date])


def _summary(counts: WorkCounts, selected: int) -> Summary:
    return Summary(**counts._asdict(), desired_total=selected, updated=counts.total)


def _verified(plan: ReplicaSetPlan) -> Condition:
    doubts = {rollout.selection.doubt for rollout in plan.rollouts}
    problems = [rollout.selection.problem for rollout in plan.rollouts if rollout.selection.doubt]
    message = "; ".join([*problems, "no work is removed meanwhile"]) if problems else ""
    if SelectionProblem.MISSING in doubts:
        return condition(VERIFIED, False, reasons.DECISION_NOT_FOUND, message)
    if SelectionProblem.MISCONFIGURED in doubts:
        return condition(VERIFIED, False, reasons.PLACEMENT_MISCONFIGURED, message)
    if SelectionProblem.UNBOUND in doubts:
        return condition(VERIFIED, False, reasons.CLUSTERS_NOT_BOUND, message)
    if not plan.targets:
        return condition(VERIFIED, False, reasons.DECISION_EMPTY, message or "No cluster is selected")
    if any(rollout.awaits_decisions for rollout in plan.rollouts):
        return condition(VERIFIED, False, reasons.DECISION_PENDING, message)
    return condition(VERIFIED, True, reasons.AS_EXPECTED, message or f"{len(plan.targets)} selected")


def _rolled_out(plan: ReplicaSetPlan, deselected: Mapping[str, str], error: str) -> Condition:
    # For a shared cluster the first Placement's state wins, since that Placement starts it.
    states = {
        name: state for rollout in reversed(plan.rollouts) for name, state in rollout.step.states.items()
    }
    count = Counter(states.values())
    succeeded = count[RolloutState.SUCCEEDED] + count[RolloutState.SOAKING]
    parts = [f"{succeeded} of {len(states)} clusters succeeded"]
    for state in _WORST_FIRST:
        if count[state]:
            causes = {name: plan.targets[name].progress.cause for name in states if states[name] is state}
            parts.append(f"{count[state]} {state.value}: {_list_causes(causes)}")
    if count[RolloutState.SOAKING]:
        parts.append(f"{count[RolloutState.SOAKING]} soaking")
    if count[RolloutState.NEW]:
        parts.append(f"{count[RolloutState.NEW]} waiting")
    if errors := {
        name: target.metadata_error for name, target in plan.targets.items() if target.metadata_error
    }:
        parts.append(f"cannot update the metadata of {counted(len(errors), 'work')}: {_list_causes(errors)}")
    if deselected:
        parts.append(f"{len(deselected)} deselected: {_list_causes(deselected)}")
    if error:
        parts.append(f"retrying after: {error[:MAX_CAUSE_LENGTH]}")
    for rollout in plan.rollouts:
        selection = rollout.selection
        if selection.whole and (unknown := unknown_groups(rollout.policy, selection.groups)):
            parts.append(f"Placement {selection.placement} lacks the mandatory group {', '.join(unknown)}")
    incomplete = [
        rollout.selection.problem for rollout in plan.rollouts if _may_lack_clusters(rollout.selection)
    ]
    done = succeeded == len(states) and not incomplete
    message = "; ".join([*incomplete, *parts])
    return condition(ROLLED_OUT, done, reasons.COMPLETE if done else reasons.PROGRESSING, message)


def _may_lack_clusters(selection: PlacementSelection) -> bool:
    return not selection.whole or (not selection.settled and not selection.clusters)


def _applied(plan: ReplicaSetPlan, counts: WorkCounts) -> Condition:
    message = (
        f"Of {counted(counts.total, 'work')}, {counts.available} available, "
        f"{counts.progressing} progressing and {counts.degraded} degraded"
    )
    if not plan.targets:
        return condition(WORKS_APPLIED, False, reasons.DECISION_EMPTY, message)
    if counts.all_healthy:
        return condition(WORKS_APPLIED, True, reasons.AS_EXPECTED, message)
    reason = reasons.PROCESSING if counts.only_progressing else reasons.NOT_AS_EXPECTED
    return condition(WORKS_APPLIED, False, reason, message)


def _stalled(plan: ReplicaSetPlan) -> Condition:
    for rollout in plan.rollouts:
        if rollout.strategy_error:
            message = f"The strategy for Placement {rollout.selection.placement} is invalid: {rollout.strategy_error}"
            return condition(STALLED, True, reasons.INVALID_ROLLOUT_STRATEGY, message)
    for rollout in plan.rollouts:
        if (step := rollout.step).halt:
            blocking = step.clusters_in(RolloutState.FAILED, RolloutState.TIMED_OUT) or step.clusters_in(
                RolloutState.BLOCKED
            )
            causes = _list_causes({name: plan.targets[name].progress.cause for name in blocking})
            message = f"On Placement {rollout.selection.placement}, {step.halt}: {causes}"
            return condition(STALLED, True, reasons.ROLLOUT_HALTED, message)
    return condition(STALLED, False, reasons.AS_EXPECTED, "No failure blocks the rollout")


def _list_causes(causes: Mapping[str, str]) -> str:
    entries = (
        f"{name} ({cause[:MAX_CAUSE_LENGTH]})" if cause else name for name, cause in sorted(causes.items())
    )
    return listed(entries, MAX_NAMED_CLUSTERS)
