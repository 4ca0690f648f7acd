"""Pure: which configuration each cluster of an add-on is to have, and whose turn it is to take it."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from muster.api.addon import PROGRESSING, ClusterManagementAddOn, InstallPlacement, ManagedClusterAddOn
from muster.api.conditions import find
from muster.api.meta import object_key
from muster.api.rollout import RolloutStrategy
from muster.hub.addons.configs import Revisions, missing, recorded, refs, same
from muster.rollout.engine import Group, Progress, State, Step, next_step
from muster.rollout.policy import BadStrategy, Pace, Policy, Share, read_policy
from muster.scheduling.selection import Doubt, Selection
from muster.works.reports import transition_time

FAILED = "Failed"
_BLOCKED = Progress(State.BLOCKED)


@dataclass(frozen=True, slots=True)
class Order:
    configs: Revisions  # The fleet's, which the cluster's own outrank.
    hold: str = ""  # Why the cluster may not take them yet.


@dataclass
class Track:
    """The rollout over one placement."""

    placement: InstallPlacement
    selection: Selection
    configs: Revisions
    group_size: int | str = 0  # The placement's clustersPerDecisionGroup.
    step: Step = field(default_factory=lambda: Step({}))
    stall: tuple[str, str] | None = None  # A reason and a message.


@dataclass
class Plan:
    uid: str = ""
    orders: dict[str, Order] = field(default_factory=dict)
    otherwise: Order | None = None  # For an add-on that is installed by hand, where nobody waits for a turn.

    def order(self, cluster: str) -> Order | None:
        return self.orders.get(cluster, self.otherwise)


class Plans:
    """Hands each add-on's plan from the controller that makes it to the one that acts on each cluster."""

    def __init__(self) -> None:
        self._plans: dict[str, Plan] = {}
        self.wake: Callable[[str], None] = lambda key: None

    def of(self, management: ClusterManagementAddOn) -> Plan:
        plan = self._plans.get(management.name)
        return plan if plan and plan.uid == management.metadata.uid else Plan()

    def publish(self, management: ClusterManagementAddOn, plan: Plan, clusters: Mapping[str, object]) -> None:
        before, self._plans[management.name] = self.of(management), plan
        for cluster in clusters:
            old, new = before.order(cluster), plan.order(cluster)
            if old != new or (old and new and not same(old.configs, new.configs)):
                self.wake(object_key(management.name, cluster))

    def forget(self, name: str) -> None:
        self._plans.pop(name, None)


def fleet_part(addon: ManagedClusterAddOn, configs: Revisions) -> Revisions:
    """Without the kinds that the cluster names for itself, which no rollout governs."""
    own = {ref.kind for ref in refs(addon.spec.configs)}
    return {ref: hash for ref, hash in configs.items() if ref.kind not in own} if own else configs


def progress(addon: ManagedClusterAddOn, configs: Revisions) -> Progress:
    entries = addon.status.config_references
    if not same(fleet_part(addon, recorded(entries)), fleet_part(addon, configs)):
        return Progress(State.NEW)
    reported = find(addon.status.conditions, PROGRESSING)
    # Timestamps are rounded down to seconds, and a soak must not be cut short.
    since = (transition_time(reported) or 0) + 1 if reported else 0
    if all(each.last_applied_config == each.desired_config for each in entries):
        return Progress(State.SUCCEEDED, since if entries else 0)
    return Progress(State.FAILED if reported and reported.reason == FAILED else State.PROGRESSING, since)


@dataclass
class Planner:
    """One pass over an add-on that placements install. It fills in the tracks as it goes."""

    defaults: Revisions
    tracks: Sequence[Track]
    addons: Mapping[str, ManagedClusterAddOn]  # By cluster.
    able: Container[str]  # The clusters that take work.
    before: Plan
    templated: bool
    now: float

    def orders(self) -> dict[str, Order]:
        home = {cluster: rank for rank, each in enumerate(self.tracks) for cluster in each.selection.clusters}
        orders: dict[str, Order] = {}
        for rank, track in enumerate(self.tracks):
            groups = [
                Group(each.index, each.name, [cluster for cluster in each.clusters if home[cluster] == rank])
                for each in track.selection.groups
            ]
            orders |= self._advance(track, groups, self.tracks[rank + 1 :])
        doubt = next((each.selection.problem for each in self.tracks if not each.selection.settled), "")
        for cluster in self.addons.keys() - home.keys():
            # It may well belong to the placement in doubt, and the defaults would undo that one's settings.
            new = progress(self.addons[cluster], self.defaults).state is State.NEW
            orders[cluster] = Order(self.defaults, doubt if new else "")
        return orders

    def _advance(self, track: Track, groups: Sequence[Group], later: Sequence[Track]) -> dict[str, Order]:
        selection, policy = track.selection, Policy()
        stop = "" if selection.current else selection.problem
        if not selection.settled:
            track.stall = "PlacementNotSettled", f"{selection.problem}; nothing is uninstalled meanwhile"
        try:
            policy = _policy(track)
        except BadStrategy as error:
            stop = f"the rollout strategy is invalid: {error}"
            track.stall = "InvalidRolloutStrategy", stop
        if policy.pace is not Pace.ALL and not selection.whole:
            stop = stop or selection.problem
        if self.templated and (absent := missing(track.configs)):
            track.stall = track.stall or ("ConfigNotFound", absent)
        doubtful = [each for each in later if not each.selection.settled]
        states, holds = {}, {}
        for cluster in (cluster for group in groups for cluster in group.clusters):
            states[cluster], holds[cluster] = self._state(cluster, track, stop, doubtful)
        step = track.step = next_step(policy, groups, states, self.now)
        if step.halt:
            track.stall = track.stall or ("RolloutHalted", step.halt)
        waiting = set(step.having(State.NEW)) - set(step.start)
        holds |= dict.fromkeys(waiting, f"Waiting for its turn in the rollout over {track.placement.name}")
        return {
            cluster: Order(track.configs, hold) for cluster, hold in holds.items() if cluster in self.addons
        }

    def _state(
        self, cluster: str, track: Track, stop: str, doubtful: Sequence[Track]
    ) -> tuple[Progress, str]:
        addon = self.addons.get(cluster)
        if addon is None or addon.deleting:
            return _BLOCKED, "It is being deleted"
        state = progress(addon, track.configs)
        if state.state is not State.NEW:
            return state, ""
        hold = (
            stop
            or (missing(fleet_part(addon, track.configs)) if self.templated else "")
            or next((each.selection.problem for each in doubtful if _may_claim(each, addon, track)), "")
            or ("" if cluster in self.able else "The hub does not accept its cluster")
        )
        if hold:
            return _BLOCKED, hold
        # It has had its turn, and the status that says so is on its way.
        admitted = self.before.order(cluster) == Order(track.configs)
        return (Progress(State.PROGRESSING, self.now) if admitted else state), ""


def _may_claim(doubtful: Track, addon: ManagedClusterAddOn, track: Track) -> bool:
    """Whether a later placement, whose choice is in doubt, may be the one that configures this cluster."""
    special, present = set(refs(doubtful.placement.configs)), recorded(addon.status.config_references)
    if present:
        return bool(special & present.keys() - track.configs.keys())
    passing = doubtful.selection.doubt in (Doubt.INCOMPLETE, Doubt.OUTDATED)
    return passing and doubtful.configs.keys() != track.configs.keys()


def _policy(track: Track) -> Policy:
    strategy = track.placement.rollout_strategy or RolloutStrategy()
    policy = read_policy(strategy)
    if policy.pace is Pace.BY_CLUSTER and (
        strategy.progressive is None or strategy.progressive.max_concurrency is None
    ):
        return replace(policy, max_concurrency=Share.read(track.group_size, "clustersPerDecisionGroup"))
    return policy
