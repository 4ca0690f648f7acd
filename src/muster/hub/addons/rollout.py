"""Pure: which configuration each cluster of an add-on should have, and whether the rollout lets it have that yet."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from muster.addon_templates.configs import ConfigHashes, describe_missing, desired_hashes, equivalent, refs_of
from muster.api.addon import PROGRESSING, ClusterManagementAddOn, InstallPlacement, ManagedClusterAddOn
from muster.api.conditions import find
from muster.api.meta import object_key
from muster.api.reasons import addon as reasons
from muster.api.rollout import RolloutStrategy
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState, RolloutStep, next_step
from muster.rollout.policy import CountOrPercent, InvalidStrategy, RolloutPolicy, StrategyType, read_policy
from muster.scheduling.selection import PlacementSelection, SelectionProblem
from muster.works.reports import transition_time

_BLOCKED = ClusterRolloutState(RolloutState.BLOCKED)


@dataclass(frozen=True, slots=True)
class Assignment:
    """The configuration for one cluster."""

    configs: ConfigHashes  # From the ClusterManagementAddOn. The cluster's own spec.configs override them.
    blocker: str = ""  # Why the cluster may not be updated to them yet.


@dataclass
class Assignments:
    """The configuration for every cluster of one add-on."""

    uid: str = ""  # The ClusterManagementAddOn's.
    by_cluster: dict[str, Assignment] = field(default_factory=dict)
    default: Assignment | None = None  # For the Manual install strategy, which has no rollout.

    def for_cluster(self, cluster: str) -> Assignment | None:
        return self.by_cluster.get(cluster, self.default)


class AssignmentCache:
    """Passes assignments from the controller that computes them to the one that acts on each cluster."""

    def __init__(self) -> None:
        self._by_addon: dict[str, Assignments] = {}
        self.on_change: Callable[[str], None] = lambda key: None  # Called with a ManagedClusterAddOn's key.

    def get(self, management: ClusterManagementAddOn) -> Assignments:
        assignments = self._by_addon.get(management.name)
        return assignments if assignments and assignments.uid == management.metadata.uid else Assignments()

    def publish(
        self, management: ClusterManagementAddOn, assignments: Assignments, clusters: Iterable[str]
    ) -> None:
        before, self._by_addon[management.name] = self.get(management), assignments
        for cluster in clusters:
            old, new = before.for_cluster(cluster), assignments.for_cluster(cluster)
            if old != new or (old and new and not equivalent(old.configs, new.configs)):
                self.on_change(object_key(management.name, cluster))

    def forget(self, name: str) -> None:
        self._by_addon.pop(name, None)


@dataclass
class PlacementRollout:
    """The rollout to the clusters of one Placement."""

    placement: InstallPlacement
    selection: PlacementSelection
    configs: ConfigHashes
    group_size: int | str = 0  # The Placement's clustersPerDecisionGroup.
    step: RolloutStep = field(default_factory=lambda: RolloutStep({}))
    stalled: tuple[str, str] | None = None  # The reason and message of the condition Stalled.


@dataclass
class AddOnRolloutPlanner:
    """Plans one step for an add-on that Placements install. It also sets `step` and `stalled` on each rollout."""

    defaults: ConfigHashes
    rollouts: Sequence[PlacementRollout]
    addons: Mapping[str, ManagedClusterAddOn]  # By cluster.
    accepted: Container[str]  # The clusters that works may be written for.
    previous: Assignments
    templated: bool
    now: float

    def assign(self) -> dict[str, Assignment]:
        # The last Placement that selects a cluster configures it.
        owner = {
            cluster: index
            for index, rollout in enumerate(self.rollouts)
            for cluster in rollout.selection.clusters
        }
        assignments: dict[str, Assignment] = {}
        for index, rollout in enumerate(self.rollouts):
            groups = [
                RolloutGroup(
                    group.index,
                    group.name,
                    [cluster for cluster in group.clusters if owner[cluster] == index],
                )
                for group in rollout.selection.groups
            ]
            assignments |= self._advance(rollout, groups, self.rollouts[index + 1 :])
        selections = (rollout.selection for rollout in self.rollouts)
        problem = next((selection.problem for selection in selections if not selection.settled), "")
        for cluster in self.addons.keys() - owner.keys():
            # It may belong to the unsettled Placement, whose configs the defaults would undo.
            would_change = _progress(self.addons[cluster], self.defaults).state is RolloutState.NEW
            assignments[cluster] = Assignment(self.defaults, problem if would_change else "")
        return assignments

    def _advance(
        self, rollout: PlacementRollout, groups: Sequence[RolloutGroup], later: Sequence[PlacementRollout]
    ) -> dict[str, Assignment]:
        selection, policy = rollout.selection, RolloutPolicy()
        common_blocker = "" if selection.current else selection.problem
        if not selection.settled:
            rollout.stalled = (
                reasons.PLACEMENT_NOT_SETTLED,
                f"{selection.problem}; nothing is uninstalled meanwhile",
            )
        try:
            policy = _policy(rollout)
        except InvalidStrategy as error:
            common_blocker = f"the rollout strategy is invalid: {error}"
            rollout.stalled = reasons.INVALID_ROLLOUT_STRATEGY, common_blocker
        if policy.pace is not StrategyType.ALL and not selection.whole:
            common_blocker = common_blocker or selection.problem
        if self.templated and (missing := describe_missing(rollout.configs)):
            rollout.stalled = rollout.stalled or (reasons.CONFIG_NOT_FOUND, missing)
        unsettled = [other for other in later if not other.selection.settled]
        states, blockers = {}, {}
        for cluster in (cluster for group in groups for cluster in group.clusters):
            states[cluster], blockers[cluster] = self._cluster_state(
                cluster, rollout, common_blocker, unsettled
            )
        step = rollout.step = next_step(policy, groups, states, self.now)
        if step.halt:
            rollout.stalled = rollout.stalled or (reasons.ROLLOUT_HALTED, step.halt)
        waiting = set(step.clusters_in(RolloutState.NEW)) - set(step.start)
        blockers |= dict.fromkeys(
            waiting, f"Waiting for its turn in the rollout over {rollout.placement.name}"
        )
        return {
            cluster: Assignment(rollout.configs, blocker)
            for cluster, blocker in blockers.items()
            if cluster in self.addons
        }

    def _cluster_state(
        self,
        cluster: str,
        rollout: PlacementRollout,
        common_blocker: str,
        unsettled: Sequence[PlacementRollout],
    ) -> tuple[ClusterRolloutState, str]:
        """The cluster's progress, and what blocks its update, if anything does."""
        addon = self.addons.get(cluster)
        if addon is None or addon.deleting:
            return _BLOCKED, "It is being deleted"
        progress = _progress(addon, rollout.configs)
        if progress.state is not RolloutState.NEW:
            return progress, ""
        blocker = (
            common_blocker
            or (describe_missing(_not_overridden(addon, rollout.configs)) if self.templated else "")
            or next(
                (other.selection.problem for other in unsettled if _may_configure(other, addon, rollout)), ""
            )
            or ("" if cluster in self.accepted else "The hub does not accept its cluster")
        )
        if blocker:
            return _BLOCKED, blocker
        # Its update has been allowed already, and its status has yet to show that.
        started = self.previous.for_cluster(cluster) == Assignment(rollout.configs)
        return (ClusterRolloutState(RolloutState.PROGRESSING, self.now) if started else progress), ""


def _not_overridden(addon: ManagedClusterAddOn, configs: ConfigHashes) -> ConfigHashes:
    """Leaves out the kinds in the add-on's own spec.configs, which no rollout governs."""
    overridden = {ref.kind for ref in refs_of(addon.spec.configs)}
    return (
        {ref: hash for ref, hash in configs.items() if ref.kind not in overridden} if overridden else configs
    )


def _progress(addon: ManagedClusterAddOn, configs: ConfigHashes) -> ClusterRolloutState:
    entries = addon.status.config_references
    if not equivalent(_not_overridden(addon, desired_hashes(entries)), _not_overridden(addon, configs)):
        return ClusterRolloutState(RolloutState.NEW)
    reported = find(addon.status.conditions, PROGRESSING)
    # Timestamps are rounded down to seconds, and a soak must not be cut short.
    since = (transition_time(reported) or 0) + 1 if reported else 0
    if all(entry.last_applied_config == entry.desired_config for entry in entries):
        return ClusterRolloutState(RolloutState.SUCCEEDED, since if entries else 0)
    return ClusterRolloutState(
        RolloutState.FAILED if reported and reported.reason == reasons.FAILED else RolloutState.PROGRESSING,
        since,
    )


def _may_configure(
    unsettled: PlacementRollout, addon: ManagedClusterAddOn, rollout: PlacementRollout
) -> bool:
    """Whether a later Placement, whose selection is not settled, may be the one that configures this cluster."""
    its_configs, in_use = (
        set(refs_of(unsettled.placement.configs)),
        desired_hashes(addon.status.config_references),
    )
    if in_use:
        return bool(its_configs & in_use.keys() - rollout.configs.keys())
    transient = not unsettled.selection.whole and unsettled.selection.doubt is not SelectionProblem.MISSING
    return transient and unsettled.configs.keys() != rollout.configs.keys()


def _policy(rollout: PlacementRollout) -> RolloutPolicy:
    strategy = rollout.placement.rollout_strategy or RolloutStrategy()
    policy = read_policy(strategy)
    if policy.pace is StrategyType.BY_CLUSTER and (
        strategy.progressive is None or strategy.progressive.max_concurrency is None
    ):
        return replace(
            policy, max_concurrency=CountOrPercent.read(rollout.group_size, "clustersPerDecisionGroup")
        )
    return policy
