"""Pure: a replica set's progress on each of its Placements, and which clusters get its template next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.placement import placement_label
from muster.api.replicaset import PLACEMENT_NAME_LABEL, PlacementRef
from muster.api.work import WorkSummary
from muster.rollout.engine import ClusterRolloutState, RolloutState, RolloutStep, next_step
from muster.rollout.policy import InvalidStrategy, RolloutPolicy, StrategyType, read_policy
from muster.scheduling.selection import PlacementSelection


@dataclass(frozen=True, slots=True)
class TargetCluster:
    """The state of one selected cluster."""

    progress: ClusterRolloutState
    work: WorkSummary | None = None
    up_to_date: bool = False  # Whether the work has the current template.
    metadata_error: str = ""  # Why the labels or stamp of an up-to-date work cannot be written.
    unverified: bool = False  # Its summary says success, but its manifests' statuses have not been read yet.


@dataclass(frozen=True)
class PlacementRollout:
    """The rollout to the clusters of one Placement."""

    selection: PlacementSelection
    policy: RolloutPolicy
    step: RolloutStep
    strategy_error: str
    awaits_decisions: bool  # They are outdated or incomplete, so no cluster may be started.


@dataclass
class ReplicaSetPlan:
    targets: Mapping[str, TargetCluster]
    rollouts: list[PlacementRollout] = field(default_factory=list)
    # By cluster: the rollout that may start it.
    owners: dict[str, PlacementRollout] = field(default_factory=dict)

    @property
    def start(self) -> list[str]:
        return [cluster for rollout in self.rollouts for cluster in rollout.step.start]


def make_plan(
    refs: Sequence[PlacementRef],
    selections: Sequence[PlacementSelection],
    targets: Mapping[str, TargetCluster],
    now: float,
) -> ReplicaSetPlan:
    """A cluster that several Placements select counts in each, but only the first may start it."""
    plan = ReplicaSetPlan(targets)
    unsettled: set[str] = set()  # Earlier Placements that may select more clusters than their decisions show.
    for ref, selection in zip(refs, selections, strict=True):
        try:
            policy, strategy_error = read_policy(ref.rollout_strategy), ""
        except InvalidStrategy as error:
            policy, strategy_error = RolloutPolicy(), str(error)
        progress, owned = {}, []
        for cluster in selection.clusters:
            target = targets[cluster]
            progress[cluster] = target.progress
            last_owner = target.work and target.work.metadata.labels.get(PLACEMENT_NAME_LABEL)
            if cluster not in plan.owners and last_owner not in unsettled:
                owned.append(cluster)
            elif target.progress.state is RolloutState.NEW:
                progress[cluster] = ClusterRolloutState(RolloutState.BLOCKED)
        step = next_step(policy, selection.groups, progress, now)
        awaits_decisions = not (selection.current if policy.pace is StrategyType.ALL else selection.whole)
        if awaits_decisions or strategy_error:
            step.start, step.halt = [], ""
        rollout = PlacementRollout(selection, policy, step, strategy_error, awaits_decisions)
        plan.rollouts.append(rollout)
        plan.owners |= dict.fromkeys(owned, rollout)
        if not selection.settled:
            unsettled.add(placement_label(ref.name))
    return plan
