"""What the user has asked of one release, and so what may happen on each cluster. It uses none of Muster's logic.

Between two quiet points the hub may act on any of the requests so far, so permissions only grow. Each quiet point
narrows them again to what is on the clusters.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.model.versions import CLUSTERS

DATA_LOST = "data was deleted unasked"
NOT_AIMED = "a cluster got a version that was not aimed at it"
PRUNED_EARLY = "an object of the last good version was deleted too early"
PAUSE_BROKEN = "a paused release changed a cluster"
DISAGREES = "the status and the clusters do not come to agree"


class Violation(AssertionError):
    def __init__(self, kind, app, detail):
        super().__init__(f"{kind}: {app}: {detail}")
        self.app = app


@dataclass(frozen=True)
class Targets:
    """With neither field set, all clusters."""

    clusters: tuple = ()
    env: str = ""

    def matching(self, envs):
        return {name for name in self.clusters or CLUSTERS if self.env in ("", envs[name])}

    def flags(self):
        if self.clusters:
            return ["--clusters", ",".join(self.clusters)]
        return ["-l", f"env={self.env}"] if self.env else ["--all-clusters"]


@dataclass
class Baseline:
    """A cluster when it was last seen healthy at a quiet point, and what has happened to it since."""

    good: object = None
    proven: bool = False  # A version that succeeded everywhere has been healthy here.
    removable: bool = False  # The user has done something that may take the release off the cluster.
    arrived: set = field(default_factory=set)


class ReleaseModel:
    def __init__(self, name, envs):
        self.name, self.envs = name, dict(envs)
        self.versions = {}
        self.requested = self.targets = None  # While the release exists.
        self.paused = self.rolls_back = False
        self.late_approval = False  # It was asked for when every cluster may have had the version already.
        self.data_deleted = False  # The release was deleted with its data, and has not been applied since.
        self.keepable = set()  # Clusters that narrower targets have left out.
        self.baselines = {cluster: Baseline() for cluster in CLUSTERS}
        self.listed_uids = set()  # What the user may have been shown as kept, since the last quiet point.
        self.data_pruned = False
        self.pruned_at_once = set()  # Versions whose dropped objects `muster prune` has asked for.
        self._applied_with, self._aimed = defaultdict(set), defaultdict(set)
        self._recent_envs, self._recent_targets = [self.envs], set()
        self._claims, self._consented = set(), set()
        self._written, self._deleted = [], []
        self._still = False

    @property
    def selected(self):
        return self.targets.matching(self.envs) if self.targets else set()

    @property
    def may_lose_data(self):
        return bool(self.data_pruned or self._consented)

    def has_fault_where_aimed(self, version):
        return bool(version.faults.keys() & self._aimed[version])

    def applied(self, version, targets, *, prune, rolls_back, approval):
        self.late_approval = version is self.requested and (approval or self.late_approval)
        self.targets, self.rolls_back, self.data_deleted = targets or self.targets, rolls_back, False
        left_out = set(CLUSTERS) - self.selected
        if prune:
            self.keepable.clear()
            self._allow_removal(left_out)
        elif targets:
            self.keepable |= left_out
        self._request(version)

    def rolled_back(self, version, *, named):
        """Unless the user names a revision, the command chooses one, and may not widen its aim by that."""
        surely_selected = set.intersection(*map(self.targets.matching, self._recent_envs))
        if not named and (others := surely_selected - self._aimed[version]):
            raise Violation(NOT_AIMED, self.name, f"rollback chose {version} for {sorted(others)}")
        self.set_paused(False)
        self._request(version)

    def relabelled(self, envs):
        before, self.envs = self.selected, dict(envs)
        self._recent_envs.append(self.envs)
        self._allow_removal(before - self.selected)
        self._aim()

    def set_paused(self, paused):
        self.paused, self._still = paused, self._still and paused

    def deleted(self, *, with_data):
        self.requested = self.targets = None
        self.keepable, self.data_deleted = set(), with_data
        self.set_paused(False)
        self._allow_removal(CLUSTERS)
        if with_data:
            self._consented |= self._claims

    def saw_written(self, seen):
        if seen.is_claim:
            self._claims.add(seen.uid)
            if self.data_deleted:  # An agent was still catching up.
                self._consented.add(seen.uid)
        if seen.version:
            self._written.append(seen)
            self.baselines[seen.cluster].arrived.add(self.versions[seen.version])

    def saw_deleted(self, seen):
        self._deleted.append(seen)

    def check_history(self):
        """Judges all that the watches have seen since the last quiet point."""
        for seen in self._deleted:
            listed = self.data_pruned and {seen.uid, seen.goes_with} & self.listed_uids - {""}
            if seen.is_claim and not listed and seen.uid not in self._consented:
                raise Violation(DATA_LOST, self.name, f"{seen.title} on {seen.cluster}")
        for seen in self._written:
            where = f"v{seen.version} of {seen.title} on {seen.cluster}"
            if seen.cluster not in self._aimed[self.versions[seen.version]]:
                raise Violation(NOT_AIMED, self.name, where)
            if self._still:
                raise Violation(PAUSE_BROKEN, self.name, where)
        for seen in self._deleted:
            base = self.baselines[seen.cluster]
            pruning = {x for x in base.arrived if seen.cluster not in x.faults} | self.pruned_at_once
            dropped = any(seen.title not in version.objects for version in pruning)
            if base.good and seen.title in base.good.objects and not (base.removable or dropped):
                detail = f"{seen.title} of {base.good} on {seen.cluster}, which has since had {base.arrived}"
                raise Violation(PRUNED_EARLY, self.name, detail)

    def came_to_rest(self, healthy, absent, listed_uids, *, succeeded):
        """`healthy` has the version of each cluster that is so, and `absent` those without the release."""
        for cluster, version in healthy.items():
            before = self.baselines[cluster]
            self.baselines[cluster] = Baseline(version, succeeded or before.proven)
        self.baselines |= {cluster: Baseline() for cluster in absent}
        self._recent_envs, self._recent_targets = [self.envs], {self.targets} - {None}
        self._written, self._deleted, self._consented = [], [], set()
        self.pruned_at_once &= {self.requested}.union(
            *(x.arrived | {x.good} for x in self.baselines.values())
        )
        self.listed_uids, self.data_pruned, self._still = set(listed_uids), False, self.paused

    def _request(self, version):
        self.requested = version
        self._applied_with[version].add(self.targets)
        self._recent_targets.add(self.targets)
        self._aim()

    def _aim(self):
        """A version is aimed at what its targets match, for as long as they are the release's targets."""
        for version, applied_with in self._applied_with.items():
            for targets in applied_with & self._recent_targets:
                self._aimed[version].update(*map(targets.matching, self._recent_envs))

    def _allow_removal(self, clusters):
        for cluster in clusters:
            self.baselines[cluster].removable, self.baselines[cluster].proven = True, False
