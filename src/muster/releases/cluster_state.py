"""Pure: how far one cluster is with one revision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.work import WorkSummary
from muster.rollout.engine import RolloutState

WorksByCluster = Mapping[str, Sequence[WorkSummary]]


@dataclass(frozen=True, slots=True)
class ClusterProgress:
    """NEW means that it has been sent nothing of the revision."""

    state: RolloutState
    cause: str = ""
    since: float = 0  # From when its deadline runs.
    applied: bool = False
    due: bool = False  # Some work is still to be written or deleted.
    revision: int = 0  # The newest that it was sent.
    wave: int | None = None  # The one in which it was sent this revision, if it was.
    absence: str = ""
    lost: bool = False  # It went out of reach after it was sent this revision.
    first: bool = False  # It has had no earlier revision.
    unchanged: bool = (
        False  # An earlier revision gave it the very same, so it would prove nothing as a canary.
    )
    reason: str = ""
    accepted: bool = True
