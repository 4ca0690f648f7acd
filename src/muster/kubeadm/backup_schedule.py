"""Pure: the times and names of scheduled backups."""

import re
from contextlib import suppress

from muster.api.backup_store import BACKED_UP
from muster.api.conditions import condition, find, merged
from muster.api.kubeadm import KubeadmCluster
from muster.api.meta import Condition
from muster.api.reasons import kubeadm as reasons
from muster.api.times import duration, timestamp, unix_time
from muster.errors import MusterError, UsageError

MIN_BACKUP_SECONDS = 60
GRACE_SECONDS = 600


def backup_period(every: str) -> float:
    if (seconds := duration(every)) < MIN_BACKUP_SECONDS:
        raise UsageError("the backup interval must be at least 1m")
    return seconds


def scheduled_name(now: float) -> str:
    return f"auto-{re.sub('[-:Z]', '', timestamp(now)).replace('T', '-')}"


def overdue_time(last: float, period: float) -> float:
    """Leaves a backup time to run, and to be tried again."""
    return last + period + max(period / 4, GRACE_SECONDS)


def with_overdue(cluster: KubeadmCluster, now: float) -> tuple[list[Condition], float | None]:
    """The cluster's conditions, and the seconds until a backup would become overdue."""
    conditions, last, left = cluster.status.conditions, cluster.last_backup_time, None
    state, since = find(conditions, BACKED_UP), last or cluster.metadata.creation_timestamp
    with suppress(MusterError):  # The Ready condition reports an invalid interval.
        if cluster.spec.backup.every and cluster.status.built.version and since:
            left = overdue_time(unix_time(since), backup_period(cluster.spec.backup.every)) - now
    if left is None or left > 0:
        return [other for other in conditions if other.reason != reasons.OVERDUE], left
    if state and state.status == "False":  # A failure says more.
        return conditions, None
    message = f"the newest backup is from {last}" if last else "it has no backup yet"
    return merged(conditions, condition(BACKED_UP, False, reasons.OVERDUE, message)), None
