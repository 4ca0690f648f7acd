"""Pure: which of the clusters that are no longer selected lose the release now, and why the others keep it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.release import REMOVAL_CONFIRMED, Release, RemovalStatus
from muster.api.times import timestamp, unix_time
from muster.api.work import WorkSummary
from muster.manifests.compare import digest
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.stamps import LEAVING, stamps_of
from muster.releases.targets import UNREACHABLE_TAINTS, availability_changed, why_unreachable
from muster.rollout.engine import RolloutState
from muster.rollout.policy import CountOrPercent

# One mistake reaches the hub as many edits, a cluster at a time. Nothing goes until no more have come for this long.
QUIET_SECONDS = 10
# Removals that are closer together than this count as one.
EPISODE_SECONDS = 600
# A cluster that has just returned stays deselected until the scheduler has seen its taint go.
RETURN_SECONDS = 15
MAX_NAMED = 10


@dataclass
class RemovalPlan:
    remove: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)  # Those that are to lose it later, with the cause.
    kept: dict[str, str] = field(default_factory=dict)
    status: RemovalStatus | None = None
    recheck: float | None = None


@dataclass(frozen=True)
class PlacementChoice:
    clusters: Collection[str]
    wanted: int | None  # How many it is to select, if not all.
    doubt: str  # Why it cannot be relied on to delete anything, if so.


@dataclass
class RemovalMemory:
    """What is remembered between reconciles. Losing it only delays a removal."""

    begun: set[str] = field(default_factory=set)  # The clusters that the guard has counted.
    seen: set[str] = field(default_factory=set)  # Those that it has seen deselected.
    changed: float = 0  # When it last saw another.

    def quiet_in(self, deselected: Collection[str], now: float) -> float:
        """The seconds until the change can be taken for complete."""
        if not self.seen.issuperset(deselected):
            self.changed = now
        self.seen = set(deselected)
        return self.changed + QUIET_SECONDS - now if deselected else 0


def plan_removal(
    release: Release,
    choice: PlacementChoice,
    unselected: Sequence[ManagedCluster],
    works: WorksByCluster,
    selected: Mapping[str, ClusterProgress],
    memory: RemovalMemory,
    now: float,
) -> RemovalPlan:
    """`unselected` are the clusters that have works but are not in `selected`."""
    plan = RemovalPlan()
    moving, failing_over = _classify(plan, release, choice, unselected, works, memory.begun, now)
    earlier = release.status.removal and _without_undone(release.status.removal, moving, selected)
    status, unsettled = _guard(release, earlier, moving, len(works), now), memory.quiet_in(moving, now)
    if status and status.waiting:
        plan.waiting |= dict.fromkeys(moving, "its removal waits for confirmation")
        moving = []
    elif unsettled > 0 and not (status and status.confirmed >= status.begun + len(moving)):
        plan.waiting |= dict.fromkeys(
            moving, "it is no longer selected; waiting to see whether others follow"
        )
        plan.recheck, moving = min(unsettled, plan.recheck or unsettled), []
    # As many old copies stay as there are new ones missing, those that can be reached first.
    old = moving + failing_over
    missing = _missing(choice, selected, failing_over=bool(failing_over))
    plan.waiting |= dict.fromkeys(old[:missing], "it stays until its replacement is healthy")
    plan.remove += old[missing:]
    plan.waiting |= dict.fromkeys(filter(release.is_paused_on, plan.remove), "the release is paused")
    plan.remove = [name for name in plan.remove if not release.is_paused_on(name)]
    if status and (begun := sorted(set(moving) & set(plan.remove))):
        removed = [*status.removed, *begun][:MAX_NAMED]
        status = replace(status, begun=status.begun + len(begun), last=timestamp(now), removed=removed)
    plan.status = status
    return plan


def _classify(
    plan: RemovalPlan,
    release: Release,
    choice: PlacementChoice,
    unselected: Sequence[ManagedCluster],
    works: WorksByCluster,
    begun: Collection[str],
    now: float,
) -> tuple[list[str], list[str]]:
    """Puts the clear cases in the plan. Returns the clusters that the guard decides on, and those that fail over."""
    targets = release.spec.targets
    excluded, keep = set(targets.exclude), set(targets.keep)
    moving, failing_over = [], []
    for cluster in unselected:
        name, unreachable = cluster.name, why_unreachable(cluster)
        since_return = now - availability_changed(cluster)
        if not cluster.takes_work:  # One that is leaving the fleet is cleared in order as it leaves.
            plan.kept[name] = "it keeps what it has while the hub does not accept it"
        elif name in excluded:
            plan.remove.append(name)
        elif name in keep or (works[name] and not stamps_of(works[name])):
            plan.kept[name] = "it is not selected, and stays as it was"
        elif choice.doubt or name in choice.clusters:
            plan.waiting[name] = choice.doubt or "the Placement has yet to drop it"
        elif name in begun or has_begun(works[name]):
            plan.remove.append(name)
        elif unreachable and targets.failover_after and choice.wanted:
            failing_over.append(name)
        elif unreachable or any(taint.key in UNREACHABLE_TAINTS for taint in cluster.spec.taints):
            plan.kept[name] = "it keeps what it has while it is unreachable"
        elif (targets.placement or targets.failover_after) and 0 <= since_return < RETURN_SECONDS:
            plan.waiting[name], plan.recheck = "it has only just returned", RETURN_SECONDS - since_return
        else:
            moving.append(name)
    return moving, failing_over


def has_begun(works: Sequence[WorkSummary]) -> bool:
    return all(work.deleting for work in works) or any(stamp.digest == LEAVING for stamp in stamps_of(works))


def _missing(choice: PlacementChoice, selected: Mapping[str, ClusterProgress], *, failing_over: bool) -> int:
    unhealthy = [x for x in selected.values() if x.state is not RolloutState.SUCCEEDED or x.blocked]
    if choice.wanted is None:
        return sum(not progress.last_good and not progress.blocked for progress in unhealthy)
    return len(unhealthy) + (max(choice.wanted - len(selected), 0) if failing_over else 0)


def _without_undone(
    removal: RemovalStatus, moving: Collection[str], selected: Collection[str]
) -> RemovalStatus:
    """Stops counting the clusters that are selected again, or whose removal the hub was killed before it began."""
    removed = [name for name in removal.removed if name not in selected and name not in moving]
    returned = sum(name in selected for name in removal.removed)
    return replace(
        removal,
        begun=removal.begun - (len(removal.removed) - len(removed)),
        confirmed=max(removal.confirmed - returned, 0),
        removed=removed,
    )


def _guard(
    release: Release, removal: RemovalStatus | None, moving: Sequence[str], holders: int, now: float
) -> RemovalStatus | None:
    """Holds a removal from too many clusters until someone confirms it."""
    under_way = removal and moving and (removal.waiting or removal.begun < removal.confirmed)
    if removal and not under_way and now - unix_time(removal.last) > EPISODE_SECONDS:
        removal = None
    if not moving:
        return replace(removal, waiting=0, token="", confirmed=0) if removal and removal.begun else None
    removal = removal or RemovalStatus(holders, timestamp(now))
    total, share = (
        removal.begun + len(moving),
        CountOrPercent.read(release.spec.targets.max_removal, "maxRemoval"),
    )
    # A percentage is never rounded here, or the last of one cluster would be within any share.
    within = total * 100 <= share.amount * removal.of if share.percent else total <= share.amount
    token = digest(release.metadata.uid, removal.last, removal.begun, sorted(moving))
    if release.metadata.annotations.get(REMOVAL_CONFIRMED) == token:
        removal = replace(removal, confirmed=total)
    if within or total <= removal.confirmed or (share.percent and share.amount == 100):
        return replace(removal, waiting=0, token="")
    return replace(removal, waiting=len(moving), token=token)
