"""Prints how a rollout ended, and fails the command unless the user has got what it asked for.

A status lists only some clusters of a large fleet, so the counts decide and the list only gives examples.
"""

import math
from collections.abc import Sequence

from muster.api.reasons import release as reasons
from muster.api.release import MAX_LISTED_STAGES, ClusterStatus, Release, ReleaseStatus, StageStatus
from muster.cli.output import note, say
from muster.cli.release.hints import hint_for
from muster.cli.release.kept import print_kept, prune_command
from muster.errors import MusterError
from muster.rollout.policy import CountOrPercent
from muster.text import counted, listed

_FAILED_PHASES = "Failed", "RollingBack", "RolledBack"


def report_result(release: Release, *, pruning: bool = False, expected: int = 0) -> None:
    """`expected` is how many clusters were asked for by name or by count."""
    name, status = release.name, release.status
    if status.phase == "Paused":
        raise MusterError(f"{name} is recorded, but paused; `muster resume {name}` delivers it")
    _check_failures(release)
    if held := _in_state(status, "Held"):
        raise MusterError(f"{name} is held on {_names(held, status.counts.held)}: {held[0].cause}")
    if paused := status.counts.paused:
        clusters = _names(_in_state(status, "Paused"), paused)
        raise MusterError(
            f"{name} is recorded, but paused on {clusters}; `muster resume {name}` delivers it there"
        )
    if status.counts.total < expected:
        raise MusterError(
            f"{name} is on only {status.counts.total} of {counted(expected, 'cluster')}, since its Placement"
            f" {release.placement_name} selects no more"
        )
    if status.phase == "AwaitingApproval":
        say(f"{status.message}. Continue with `muster approve {name}`.")
    elif status.phase == "AwaitingWindow":
        say(f"{status.message}. `muster approve {name} --now` does not wait for that.")
    else:
        _check_unreachable(release)
        if status.phase == "Progressing":
            say(f"Revision {status.revision} is applied. `muster status {name} --watch` follows its health.")
        else:
            say(f"{status.message}.")
    if helms := [cluster for cluster in status.clusters if cluster.reason == reasons.HELM_RECORD]:
        note(f"On {_names(helms, len(helms))}, {helms[0].cause}.")
    print_retained(release)
    print_kept(name, release.metadata.namespace, status.kept, status.kept_total)
    _check_removal(release, pruning=pruning)


def print_retained(release: Release) -> None:
    if retained := max((cluster.retained for cluster in release.status.clusters if cluster.stage), default=0):
        is_moving = any(cluster.reason == reasons.SUCCESSOR_WAITING for cluster in release.status.clusters)
        awaited = "the other release" if is_moving else "the revision"
        say(
            f"{counted(retained, 'dropped object')} will stay until {awaited} is healthy;"
            f" `{prune_command(release.name, release.metadata.namespace)}` does not wait for that."
        )


def _check_failures(release: Release) -> None:
    name, status, counts = release.name, release.status, release.status.counts
    if held := [cluster for cluster in status.clusters if cluster.reason == reasons.OLDER_THAN_CLUSTER]:
        raise MusterError(
            f"{name} is held on {_names(held, len(held))}: {held[0].cause}{hint_for(held[0].reason)}"
        )
    if (counts.failed and not counts.healthy) or status.phase in ("Blocked", *_FAILED_PHASES):
        raise MusterError(f"{name}: {status.message}{hint_for(_failure_reason(status))}")
    if failed := _in_state(status, "Failed"):  # They are listed first.
        clusters, first = _names(failed, counts.failed), failed[0]
        if not _tolerates_failures(release):
            raise MusterError(f"{name} fails on {clusters}: {first.cause}{hint_for(first.reason)}")
        note(f"{name} fails on {clusters}, which --max-failures allows: {first.cause}")


def _tolerates_failures(release: Release) -> bool:
    """A revision that has passed its stages cannot fail any more, so its phase does not say this."""
    rollout, waves = (
        release.spec.rollout,
        release.status.stages or [StageStatus("all", "Failed", release.status.counts)],
    )
    for index, wave in enumerate(waves):
        stage = next(
            (stage for stage in rollout.stages if f"{wave.name} ".startswith(f"{stage.name} ")), None
        )
        limit = stage.max_failures if stage and stage.max_failures is not None else rollout.max_failures
        share = CountOrPercent.read(limit, "maxFailures")
        allowed = math.ceil(share.amount * wave.counts.total / 100) if share.percent else share.amount
        may_be_many_waves = len(waves) >= MAX_LISTED_STAGES - 1 and index in (0, len(waves) - 1)
        if wave.counts.failed > allowed and not (allowed and may_be_many_waves):
            return False
    return True


def _check_unreachable(release: Release) -> None:
    status, counts = release.status, release.status.counts
    shown = _in_state(status, "Unreachable")
    missing = [cluster for cluster in shown if not cluster.applied and cluster.reason != reasons.NOT_ACCEPTED]
    total = len(missing)
    if len(shown) < counts.unreachable:
        excused = sum(cluster.reason == reasons.NOT_ACCEPTED and not cluster.applied for cluster in shown)
        excused += counts.failed - sum(cluster.applied for cluster in _in_state(status, "Failed"))
        total = max(total, min(counts.unreachable, counts.total - counts.applied - excused))
    if total:
        cause = missing[0].cause if missing else "unreachable"
        raise MusterError(
            f"{release.name} is not applied on {_names(missing, total)}: {cause};"
            " it is applied when the cluster is back"
        )


def _check_removal(release: Release, *, pruning: bool) -> None:
    name, status = release.name, release.status
    if status.removal and status.removal.waiting:
        message = (
            f"{name} stays on {status.removal.waiting} of its {status.removal.of} clusters until you confirm"
            f" with `muster approve {name} --removal`"
        )
        if pruning:
            raise MusterError(message)
        note(f"{message}.")
    elif pruning and status.phase not in ("AwaitingApproval", "AwaitingWindow"):
        kept = _in_state(status, "Kept")
        if (total := status.leaving + len(kept)) and (shown := _in_state(status, "Removing") + kept):
            raise MusterError(f"{name} is not removed from {_names(shown, total)}: {shown[0].cause}")
        if total:
            raise MusterError(f"{name} is not removed from {counted(total, 'cluster')}")


def _failure_reason(status: ReleaseStatus) -> str:
    """The newest revision's own reason comes first: after a rollback, the clusters report on the older one."""
    if status.phase in _FAILED_PHASES and status.history and (reason := status.history[-1].reason):
        return reason
    return next((cluster.reason for cluster in _in_state(status, "Failed")), "")


def _in_state(status: ReleaseStatus, state: str) -> list[ClusterStatus]:
    matching = (cluster for cluster in status.clusters if cluster.state == state)
    return sorted(matching, key=lambda cluster: cluster.name)


def _names(shown: Sequence[ClusterStatus], total: int) -> str:
    if not shown:
        return counted(total, "cluster")
    return listed([*(cluster.name for cluster in shown), *[""] * (total - len(shown))], min(len(shown), 5))
