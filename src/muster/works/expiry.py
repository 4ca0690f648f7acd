"""Pure: when a finished work is to be deleted, by its ttlSecondsAfterFinished."""

from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import COMPLETE, WorkSummary
from muster.works.reports import current_conditions, transition_time
from muster.works.template import STAMP


def ttl_seconds(work: WorkSummary) -> int | None:
    """A replica set's work never expires: it would be recreated, and its Job would run again."""
    if work.deleting or REPLICA_SET_LABEL in work.metadata.labels or STAMP in work.metadata.annotations:
        return None
    return work.spec.delete_option.ttl_seconds_after_finished if work.spec.delete_option else None


def expiry(work: WorkSummary) -> float | None:
    """The Unix time at which the work expires. Only a Complete condition of the current generation counts."""
    seconds, complete = ttl_seconds(work), current_conditions(work).get(COMPLETE)
    if seconds is None or seconds < 0 or complete is None or complete.status != "True":
        return None
    finished = transition_time(complete)
    return None if finished is None else finished + seconds
