"""Pure: how far one cluster is with one revision, and what the hub does there next.

| Step       | The hub's action                                         | It ends when                   |
| Waiting    | none                                                     | the cluster's wave opens       |
| Rendering  | stores the render, and begins an action in the record    | that is written                |
| PreHooks   | creates a HookRun, and records its result                | the hooks have passed          |
| Applying   | writes the works, in which dropped objects are retained  | the agent has applied them     |
| PostHooks  | creates a HookRun, and records its result                | the hooks have passed          |
| Verifying  | none                                                     | the agent reports them healthy |
| Testing    | creates a HookRun, and records its result                | the tests have passed          |
| TakingOver | creates a HookRun, and records its result                | helm's record is gone          |
| Recording  | stamps the revision as the cluster's last good one       | that is written                |
| Pruning    | writes the works without the retained objects            | the agent has deleted those    |
| Done       | none                                                     |                                |

Rendering and the steps with a HookRun are only for charts, hooks and takeovers: see `actions`.
Pruning is last, so a revision that fails has deleted nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.release import Step
from muster.api.work import WorkSummary
from muster.releases.stamps import FORMAT, Stamp
from muster.rollout.engine import RolloutState
from muster.works.health import WorkHealth

WorksByCluster = Mapping[str, Sequence[WorkSummary]]


@dataclass(frozen=True, slots=True)
class ClusterProgress:
    state: RolloutState  # NEW means that it has been sent nothing of the revision.
    step: Step = "Waiting"
    due: bool = False  # The step's action is still to be taken.
    reason: str = ""
    cause: str = ""
    since: float = 0  # When its deadline began.
    applied: bool = False
    revision: int = 0  # The one that it was last sent.
    last_good: int = 0
    retained: int = 0
    wave: int | None = None  # The one in which it was sent this revision, if it was.
    blocked: str = ""  # The reason why nothing can be sent to it now, if any.
    blocked_cause: str = ""
    lost: bool = False  # It became unreachable after it was sent this revision.
    unchanged: bool = False  # An earlier revision gave it the same objects, so it is useless as a canary.
    complete: bool = False  # Its works are just those of the revision.
    spares_retained: bool = False  # Another release may be taking them over.


def next_step(
    stamps: Sequence[Stamp], health: WorkHealth, *, complete: bool, deleting: bool, prune_now: bool
) -> tuple[Step, bool]:
    """The cluster's step, and whether its action is due.

    `stamps` are those of the works that have the revision, and `complete` says that the cluster has just those.
    `deleting` says that the agent is still deleting dropped objects.
    """
    verified, retained = any(x.verified for x in stamps), any(x.retained for x in stamps)
    healthy = health.state is RolloutState.SUCCEEDED
    if not complete or any(stamp.format < FORMAT for stamp in stamps):
        return "Pruning" if verified or prune_now else "Applying", True
    if healthy and not all(stamp.verified for stamp in stamps):
        return "Recording", True
    if retained and (healthy or prune_now):
        return "Pruning", True
    if verified and not retained:
        return "Done" if health.applied and not deleting else "Pruning", False
    return "Verifying" if health.applied else "Applying", False
