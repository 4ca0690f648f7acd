"""Pure: which of the clusters that are no longer chosen lose the release now, and why the others keep it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.release import REMOVAL_CONFIRMED, Release, RemovalStatus
from muster.api.times import timestamp, unix_time
from muster.api.work import WorkSummary
from muster.manifests.compare import digest
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.stamps import LEAVING, last_stamp
from muster.releases.targets import ABSENCE_TAINTS, availability_changed, why_unreachable
from muster.rollout.engine import RolloutState
from muster.rollout.policy import CountOrPercent

# One mistake can reach the hub as many edits, a cluster at a time.
EPISODE_SECONDS = 600
# A cluster that has just returned is unchosen until the scheduler has seen its taint go.
RETURN_SECONDS = 15


@dataclass
class RemovalPlan:
    go: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)  # Those that are to lose it later, with the cause.
    kept: dict[str, str] = field(default_factory=dict)
    removal: RemovalStatus | None = None
    recheck: float | None = None


@dataclass(frozen=True)
class Choice:
    """What the Placement says."""

    clusters: Collection[str]
    wanted: int | None  # How many it is to choose, if not all.
    doubt: str  # Why it cannot be relied on to delete anything, if so.


def plan_removal(
    release: Release,
    choice: Choice,
    unchosen: Sequence[ManagedCluster],
    works: WorksByCluster,
    standings: Mapping[str, ClusterProgress],
    let_through: Collection[str],
    now: float,
) -> RemovalPlan:
    """`unchosen` are the clusters that have works but no standing. `let_through` have been counted already."""
    targets, result = release.spec.targets, RemovalPlan()
    excluded, keep = set(targets.exclude), set(targets.keep)
    moving, failing_over = [], []
    for cluster in unchosen:
        name, away = cluster.name, why_unreachable(cluster)
        since_return = now - availability_changed(cluster)
        if not cluster.takes_work:  # One that is leaving the fleet is cleared in order as it leaves.
            result.kept[name] = "it keeps what it has while the hub does not accept it"
        elif name in excluded:
            result.go.append(name)
        elif name in keep or not any(map(last_stamp, works[name])):
            result.kept[name] = "it is not chosen, and stays as it was"
        elif choice.doubt or name in choice.clusters:
            result.waiting[name] = choice.doubt or "the Placement has yet to drop it"
        elif name in let_through or _has_begun(works[name]):
            result.go.append(name)
        elif away and targets.failover_after and choice.wanted:
            failing_over.append(name)
        elif away or any(taint.key in ABSENCE_TAINTS for taint in cluster.spec.taints):
            result.kept[name] = "it keeps what it has while it is out of reach"
        elif (targets.placement or targets.failover_after) and 0 <= since_return < RETURN_SECONDS:
            result.waiting[name], result.recheck = "it has only just returned", RETURN_SECONDS - since_return
        else:
            moving.append(name)
    removal = _guard(release, moving, len(works), now)
    if removal and removal.waiting:
        result.waiting |= dict.fromkeys(moving, "its removal waits for confirmation")
        moving = []
    # As many old copies stay as there are new ones missing, those that can be reached first.
    old = moving + failing_over
    missing = _missing(choice, standings, failing_over=bool(failing_over))
    result.waiting |= dict.fromkeys(old[:missing], "it stays until its replacement is healthy")
    result.go += old[missing:]
    if removal and (begun := len(moving[missing:])) and not release.spec.paused:
        removal = replace(removal, begun=removal.begun + begun, last=timestamp(now))
    if release.spec.paused:
        result.waiting |= dict.fromkeys(result.go, "the release is paused")
        result.go = []
    result.removal = removal
    return result


def _has_begun(works: Sequence[WorkSummary]) -> bool:
    stamps = filter(None, map(last_stamp, works))
    return all(work.deleting for work in works) or any(stamp.digest == LEAVING for stamp in stamps)


def _missing(choice: Choice, standings: Mapping[str, ClusterProgress], *, failing_over: bool) -> int:
    unwell = [each for each in standings.values() if each.state is not RolloutState.SUCCEEDED or each.absence]
    if choice.wanted is None:
        return sum(each.first and not each.absence for each in unwell)
    return len(unwell) + (max(choice.wanted - len(standings), 0) if failing_over else 0)


def _guard(release: Release, moving: Sequence[str], holders: int, now: float) -> RemovalStatus | None:
    removal = release.status.removal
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
