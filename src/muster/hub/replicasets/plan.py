"""Pure: where a replica set stands on each of its placements, and which clusters get its template next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.placement import placement_label
from muster.api.replicaset import PLACEMENT_NAME_LABEL, PlacementRef
from muster.api.work import WorkSummary
from muster.rollout.engine import Progress, State, Step, next_step
from muster.rollout.policy import BadStrategy, Pace, Policy, read_policy
from muster.scheduling.selection import Selection


@dataclass(frozen=True, slots=True)
class Target:
    """A chosen cluster."""

    progress: Progress
    work: WorkSummary | None = None
    current: bool = False  # Whether the work has the template.
    neglect: str = ""  # Why a current work's labels or soak clock cannot be kept up.


@dataclass(frozen=True)
class Track:
    """The rollout over one placement."""

    selection: Selection
    policy: Policy
    step: Step
    mistake: str  # What is wrong with its strategy.
    held: bool  # Its selection is too doubtful to start anything on.


@dataclass
class Plan:
    targets: Mapping[str, Target]
    tracks: list[Track] = field(default_factory=list)
    leader: dict[str, Track] = field(default_factory=dict)  # For each cluster, the track that may start it.

    @property
    def start(self) -> list[str]:
        return [cluster for track in self.tracks for cluster in track.step.start]


def make_plan(
    refs: Sequence[PlacementRef], selections: Sequence[Selection], targets: Mapping[str, Target], now: float
) -> Plan:
    """A cluster that several placements choose counts in each, but only the first may start it."""
    plan = Plan(targets)
    unclear: set[str] = set()  # Earlier placements that may choose more clusters than they show.
    for ref, selection in zip(refs, selections, strict=True):
        try:
            policy, mistake = read_policy(ref.rollout_strategy), ""
        except BadStrategy as error:
            policy, mistake = Policy(), str(error)
        progress, led = {}, []
        for cluster in selection.clusters:
            target = targets[cluster]
            progress[cluster] = target.progress
            last_leader = target.work and target.work.metadata.labels.get(PLACEMENT_NAME_LABEL)
            if cluster not in plan.leader and last_leader not in unclear:
                led.append(cluster)
            elif target.progress.state is State.NEW:
                progress[cluster] = Progress(State.BLOCKED)
        step = next_step(policy, selection.groups, progress, now)
        held = not (selection.current if policy.pace is Pace.ALL else selection.whole)
        if held or mistake:
            step.start, step.halt = [], ""
        track = Track(selection, policy, step, mistake, held)
        plan.tracks.append(track)
        plan.leader |= dict.fromkeys(led, track)
        if not selection.settled:
            unclear.add(placement_label(ref.name))
    return plan
