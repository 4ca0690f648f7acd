"""Waits for a rollout or a removal, and prints its progress and its result."""

from collections.abc import Collection, Sequence

from muster import clock
from muster.admin.releases import control
from muster.admin.releases.record import list_works
from muster.admin.releases.watch import WaitTimeout, has_ended, watch_release
from muster.api.reasons import release as release_reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import ClusterStatus, Release, ReleaseStatus
from muster.cli.cluster_results import ClusterResults
from muster.cli.output import note, say
from muster.cli.release.flags import RevisionOptions
from muster.cli.release.hints import hint_for
from muster.errors import MusterError
from muster.kube.client import Client
from muster.text import listed
from muster.works.health import TRANSIENT

APPLIED_SECONDS, HEALTHY_SECONDS = 120, 1800
# Right after an edit or a join, a Placement can briefly select too few clusters.
PLACEMENT_LAG_SECONDS = 5

# A progressing cluster's cause is printed only if something is holding the cluster up.
_OBSTACLES = (
    *TRANSIENT,
    work_reasons.NAMESPACE_MISSING,
    work_reasons.KIND_NOT_SERVED,
    work_reasons.RESOURCES_REMAINING,
    work_reasons.FINALIZERS_PENDING,
    work_reasons.DELETION_WAITING,
)
_FAILED_PHASES = "Failed", "RollingBack", "RolledBack"


async def wait_for_rollout(
    hub: Client,
    release: Release,
    options: RevisionOptions,
    expected: int = 0,
    *,
    pruning: bool = False,
    confirm: bool = False,
) -> None:
    """`expected` is how many clusters the command found, which the Placement may not have selected yet."""
    spec, started = release.spec, clock.monotonic()
    is_rollback = bool(spec.content and spec.content.restores)
    staged = bool(spec.rollout.stages or spec.rollout.soak != "0") and not is_rollback
    healthy = staged or options.wait_healthy
    progress, last = _ProgressPrinter(healthy), release

    async def done(latest: Release | None) -> bool:
        nonlocal last
        if latest is None:
            return False
        if (latest.spec.content, latest.spec.attempt) != (spec.content, spec.attempt):
            raise MusterError(f"someone else has changed {release.name} meanwhile")
        last, status = latest, latest.status
        too_few = status.counts.total < max(expected, 1)
        if too_few and status.stages and clock.monotonic() - started < PLACEMENT_LAG_SECONDS:
            return False
        progress.update(status)
        unconfirmed = status.removal and status.removal.token
        if unconfirmed and confirm and unconfirmed not in latest.metadata.annotations.values():
            await control.confirm_removal(hub, latest.name, latest.metadata.namespace)
        removing = pruning and status.leaving and (confirm or not unconfirmed)
        if removing and status.phase in ("Healthy", "Progressing"):
            return False
        return has_ended(status, healthy=healthy)

    default_timeout = HEALTHY_SECONDS if healthy else APPLIED_SECONDS
    await watch_release(hub, release, done, default_timeout if options.timeout is None else options.timeout)
    report_result(last, pruning=pruning)


async def wait_for_removal(
    hub: Client, release: Release, clusters: Collection[str], tally: ClusterResults, timeout: float
) -> None:
    pending = dict.fromkeys(clusters, "")  # What each cluster's removal is waiting for.

    async def done(latest: Release | None) -> bool:
        status = latest.status if latest else None
        causes = {cluster.name: cluster.cause for cluster in status.clusters} if status else {}
        # A cluster that the status does not list may be done. Its works decide.
        if pending.keys() - causes.keys() and not (status and status.unlisted and status.leaving):
            works = await list_works(hub, release.name, release.metadata.namespace) if status else {}
            for name in sorted(pending.keys() - works.keys()):
                del pending[name]
                tally.add(name, None)
        pending.update({name: causes[name] for name in pending.keys() & causes.keys()})
        if pending and latest and latest.spec.paused and not latest.deleting:
            raise MusterError(
                f"{latest.name} is paused, so it is deleted only after `muster resume {latest.name}`"
            )
        return not pending and not (latest and latest.deleting)

    try:
        await watch_release(hub, release, done, timeout)
    except MusterError as error:
        if cause := next((pending[name] for name in sorted(pending) if pending[name]), ""):
            why = error.summary if isinstance(error, WaitTimeout) else error
            raise MusterError(
                f"{release.name} is not deleted from {listed(sorted(pending))}: {why}: {cause}"
            ) from None
        raise


def report_result(release: Release, *, pruning: bool = False) -> None:
    """Prints how a rollout ended. Raises if the user has not got what the command asked for."""
    name, status = release.name, release.status
    if status.phase == "Paused":
        raise MusterError(f"{name} is recorded, but paused; `muster resume {name}` delivers it")
    failed = _in_state(status, "Failed")
    healthy_nowhere = status.counts.failed and not status.counts.healthy
    if healthy_nowhere or status.phase in ("Blocked", *_FAILED_PHASES):
        raise MusterError(f"{name}: {status.message}{hint_for(_failure_reason(status))}")
    if failed:
        if release.spec.rollout.max_failures in (0, "0", "0%"):
            raise MusterError(
                f"{name} fails on {_names(failed)}: {failed[0].cause}{hint_for(failed[0].reason)}"
            )
        note(f"{name} fails on {_names(failed)}, which --max-failures allows: {failed[0].cause}")
    unreachable = [
        cluster
        for cluster in _in_state(status, "Unreachable")
        if not cluster.applied and cluster.reason != release_reasons.NOT_ACCEPTED
    ]
    if status.phase == "AwaitingApproval":
        say(f"{status.message}. Continue with `muster approve {name}`.")
    elif unreachable:
        raise MusterError(
            f"{name} is not applied on {_names(unreachable)}: {unreachable[0].cause};"
            " it is applied when the cluster is back"
        )
    elif status.phase == "Progressing":
        say(f"Revision {status.revision} is applied. `muster status {name} --watch` follows its health.")
    else:
        say(f"{status.message}.")
    if status.removal and status.removal.waiting:
        message = (
            f"{name} stays on {status.removal.waiting} of its {status.removal.of} clusters until you confirm"
            f" with `muster approve {name} --removal`"
        )
        if pruning:
            raise MusterError(message)
        note(f"{message}.")


def _failure_reason(status: ReleaseStatus) -> str:
    """The newest revision's own reason comes first: after a rollback, the clusters report on the older one."""
    if status.phase in _FAILED_PHASES and status.history:
        revision = status.history[-1]
        if reason := revision.reason:
            return reason
    return next((cluster.reason for cluster in _in_state(status, "Failed")), "")


def _in_state(status: ReleaseStatus, state: str) -> list[ClusterStatus]:
    matching = (cluster for cluster in status.clusters if cluster.state == state)
    return sorted(matching, key=lambda cluster: cluster.name)


def _names(clusters: Sequence[ClusterStatus]) -> str:
    return listed(cluster.name for cluster in clusters)


class _ProgressPrinter:
    """Prints each event of a rollout once, however often it sees the same status."""

    def __init__(self, healthy: bool) -> None:
        self._healthy, self._tally = healthy, ClusterResults(0, "healthy" if healthy else "applied")
        self._printed: set[object] = set()

    def update(self, status: ReleaseStatus) -> None:
        self._tally.total = status.counts.total
        if status.target_revision != status.revision:
            line = f"  Revision {status.revision} failed; returning to revision {status.target_revision}"
            return self._print_once("rollback", line)
        for cluster in status.clusters:
            succeeded = cluster.state == "Healthy" if self._healthy else cluster.applied
            failed = cluster.state == "Failed"
            if cluster.stage and cluster.name not in self._tally.seen and (succeeded or failed):
                self._tally.add(cluster.name, MusterError(cluster.cause) if failed else None)
            elif cluster.state == "Progressing" and cluster.reason in _OBSTACLES and not status.unlisted:
                # The end of a cause can differ on every retry.
                self._print_once((cluster.name, cluster.cause[:60]), f"  {cluster.name}: {cluster.cause}")
        for stage in status.stages:
            if stage.state == "Soaking":
                self._print_once(stage.name, f"  {stage.name}: soaking until {stage.soak_ends}")

    def _print_once(self, key: object, line: str) -> None:
        if key not in self._printed:
            self._printed.add(key)
            say(line)
