"""Pure: a replica set's status, from its plan."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from muster.api.conditions import condition, merged
from muster.api.meta import Condition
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
from muster.hub.replicasets.plan import Plan, Track
from muster.rollout.engine import State, unknown_groups
from muster.scheduling.selection import Doubt
from muster.works.reports import true_conditions

NAMED_CLUSTERS = 3
CAUSE_CHARACTERS = 300
_WORST_FIRST = State.FAILED, State.TIMED_OUT, State.BLOCKED, State.PROGRESSING


def status_of(
    replica_set: ManifestWorkReplicaSet, plan: Plan, kept: Mapping[str, str], trouble: str
) -> ReplicaSetStatus:
    """`kept` says, for each cluster that is no longer chosen but has a work, why. `trouble` is a failed request."""
    true = {
        name: true_conditions(each.work) for name, each in plan.targets.items() if each.work and each.current
    }
    summary = _summary(plan.targets, true)
    conditions = _verified(plan), _rolled_out(plan, kept, trouble), _applied(plan, summary), _stalled(plan)
    placements = []
    for track in plan.tracks:
        selection = track.selection
        own = _summary(selection.clusters, true)
        groups = f"{len(selection.groups)} ({own.total} / {own.desired_total} clusters applied)"
        placements.append(PlacementSummary(selection.placement, groups, own))
    return ReplicaSetStatus(_merged(replica_set, conditions), summary, placements)


def status_without_spec(replica_set: ManifestWorkReplicaSet) -> ReplicaSetStatus:
    cause = "The replica set has no spec, so its works are left as they are"
    conditions = [
        condition(VERIFIED, False, "PlacementDecisionNotFound", cause),
        condition(ROLLED_OUT, False, "Progressing", cause),
    ]
    return replace(replica_set.status, conditions=_merged(replica_set, conditions))


def status_while_deleting(replica_set: ManifestWorkReplicaSet, left: Mapping[str, str]) -> ReplicaSetStatus:
    waiting = condition(DELETING, True, "WorksRemaining", f"{len(left)} left: {_some(left)}")
    return replace(replica_set.status, conditions=_merged(replica_set, [waiting]))


def _merged(replica_set: ManifestWorkReplicaSet, conditions: Iterable[Condition]) -> list[Condition]:
    updates = (replace(each, observed_generation=replica_set.metadata.generation) for each in conditions)
    return merged(replica_set.status.conditions, *updates)


def _summary(clusters: Collection[str], true: Mapping[str, set[str]]) -> Summary:
    current = [true[cluster] for cluster in clusters if cluster in true]
    count = Counter(type for types in current for type in types)
    return Summary(
        total=len(current),
        applied=count["Applied"],
        available=count["Available"],
        progressing=count["Progressing"],
        degraded=count["Degraded"],
        desired_total=len(clusters),
        updated=len(current),
    )


def _verified(plan: Plan) -> Condition:
    doubts = {track.selection.doubt for track in plan.tracks}
    problems = [track.selection.problem for track in plan.tracks if track.selection.doubt]
    message = "; ".join([*problems, "no work is removed meanwhile"]) if problems else ""
    if Doubt.MISSING in doubts:
        return condition(VERIFIED, False, "PlacementDecisionNotFound", message)
    if Doubt.MISCONFIGURED in doubts:
        return condition(VERIFIED, False, "PlacementMisconfigured", message)
    if not plan.targets:
        return condition(VERIFIED, False, "PlacementDecisionEmpty", message or "No cluster is chosen")
    if any(track.held for track in plan.tracks):
        return condition(VERIFIED, False, "PlacementDecisionPending", message)
    return condition(VERIFIED, True, "AsExpected", message or f"{len(plan.targets)} chosen")


def _rolled_out(plan: Plan, kept: Mapping[str, str], trouble: str) -> Condition:
    # The first placement's view of a shared cluster wins, since it is the one that starts it.
    states = {name: state for track in reversed(plan.tracks) for name, state in track.step.states.items()}
    count = Counter(states.values())
    succeeded = count[State.SUCCEEDED] + count[State.SOAKING]
    parts = [f"{succeeded} of {len(states)} clusters succeeded"]
    for state in _WORST_FIRST:
        if count[state]:
            causes = {name: plan.targets[name].progress.cause for name in states if states[name] is state}
            parts.append(f"{count[state]} {state.value}: {_some(causes)}")
    if count[State.SOAKING]:
        parts.append(f"{count[State.SOAKING]} soaking")
    if count[State.NEW]:
        parts.append(f"{count[State.NEW]} waiting")
    if neglected := {name: each.neglect for name, each in plan.targets.items() if each.neglect}:
        parts.append(f"{len(neglected)} cannot be kept up: {_some(neglected)}")
    if kept:
        parts.append(f"{len(kept)} no longer chosen: {_some(kept)}")
    if trouble:
        parts.append(f"retrying after: {trouble[:CAUSE_CHARACTERS]}")
    for track in plan.tracks:
        selection = track.selection
        if selection.whole and (unknown := unknown_groups(track.policy, selection.groups)):
            parts.append(f"Placement {selection.placement} lacks the mandatory group {', '.join(unknown)}")
    unknown_extent = [track.selection.problem for track in plan.tracks if _extent_is_unknown(track)]
    done = succeeded == len(states) and not unknown_extent
    message = "; ".join([*unknown_extent, *parts])
    return condition(ROLLED_OUT, done, "Complete" if done else "Progressing", message)


def _extent_is_unknown(track: Track) -> bool:
    selection = track.selection
    return not selection.whole or (not selection.settled and not selection.clusters)


def _applied(plan: Plan, summary: Summary) -> Condition:
    message = (
        f"Of {summary.total} works, {summary.available} available, "
        f"{summary.progressing} progressing and {summary.degraded} degraded"
    )
    if not plan.targets:
        return condition(WORKS_APPLIED, False, "PlacementDecisionEmpty", message)
    if summary.available == summary.total > 0 and not summary.progressing and not summary.degraded:
        return condition(WORKS_APPLIED, True, "AsExpected", message)
    processing = summary.progressing and not summary.degraded
    return condition(WORKS_APPLIED, False, "Processing" if processing else "NotAsExpected", message)


def _stalled(plan: Plan) -> Condition:
    for track in plan.tracks:
        if track.mistake:
            message = f"The strategy for Placement {track.selection.placement} is invalid: {track.mistake}"
            return condition(STALLED, True, "InvalidRolloutStrategy", message)
    for track in plan.tracks:
        if track.step.halt:
            culprits = track.step.having(State.FAILED, State.TIMED_OUT) or track.step.having(State.BLOCKED)
            causes = _some({name: plan.targets[name].progress.cause for name in culprits})
            message = f"On Placement {track.selection.placement}, {track.step.halt}: {causes}"
            return condition(STALLED, True, "RolloutHalted", message)
    return condition(STALLED, False, "AsExpected", "No failure holds the rollout back")


def _some(causes: Mapping[str, str]) -> str:
    first = sorted(causes)[:NAMED_CLUSTERS]
    named = [f"{name} ({causes[name][:CAUSE_CHARACTERS]})" if causes[name] else name for name in first]
    more = len(causes) - len(named)
    return ", ".join(named) + (f" and {more} more" if more else "")
