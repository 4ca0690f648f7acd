"""Pure: the mark that makes an agent hold a restored work which differs from what its cluster last applied."""

from dataclasses import dataclass

from muster.api.conditions import find
from muster.api.meta import Object
from muster.api.reasons.release import OLDER_THAN_CLUSTER
from muster.api.work import APPLY_FAILED, RESTORED
from muster.works.reports import AnyWork
from muster.works.writer import Stamp


def is_as_restored(obj: Object) -> bool:
    """Whether it came from a backup, and its spec has not changed since."""
    return obj.metadata.annotations.get(RESTORED) == str(obj.metadata.generation)


def is_held(work: AnyWork) -> bool:
    """Whether its agent's last report says that the cluster has something newer."""
    failure = find(work.status.conditions, APPLY_FAILED)
    return failure is not None and failure.reason == OLDER_THAN_CLUSTER


def keep_hold(work: AnyWork) -> dict[str, str]:
    """The annotations for a change to deleteOption alone, which an agent would take for a request to apply."""
    return {RESTORED: str(work.metadata.generation + 1)} if is_held(work) or is_as_restored(work) else {}


@dataclass(frozen=True)
class RestoredStamp:
    """For a write that only carries on a rollout from the backup. Its content may be older than the cluster's too."""

    stamp: Stamp

    def annotation_at(self, generation: int) -> dict[str, str]:
        return self.stamp.annotation_at(generation) | {RESTORED: str(generation)}
