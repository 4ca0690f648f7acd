"""Waits for a rollout or a removal, and prints its progress and its result."""

from collections.abc import Collection

from msgspec.structs import replace

from muster import clock
from muster.admin.releases.record import list_works
from muster.admin.releases.removal_guard import confirm_if_within
from muster.admin.releases.watch import has_ended, watch_release
from muster.admin.waiting import WaitTimeout
from muster.api.reasons import release as reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import Release, ReleaseSpec, ReleaseStatus
from muster.cli.cluster_results import ClusterResults
from muster.cli.output import note, say
from muster.cli.release.flags import RevisionOptions
from muster.cli.release.result import report_result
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
    reasons.HOOK_RUNNING,
    reasons.DEPENDENCY_WAITING,
    work_reasons.NAMESPACE_MISSING,
    work_reasons.KIND_NOT_SERVED,
    work_reasons.RESOURCES_REMAINING,
    work_reasons.FINALIZERS_PENDING,
    work_reasons.DELETION_WAITING,
)
_REQUESTED = {
    "revision": ("content", "attempt", "manifests"),
    "targets": ("targets",),
    "settings": ("rollout", "health_rules", "replace", "deletion", "no_hooks", "take_over"),
}


async def wait_for_rollout(
    hub: Client,
    release: Release,
    options: RevisionOptions,
    expected: int = 0,
    *,
    pruning: bool = False,
    removable: Collection[str] | None = None,
    runs_hooks: bool = False,
) -> None:
    """`expected` is how many clusters the command found, which the Placement may not have selected yet.

    A removal that needs confirmation is confirmed if all its clusters are among `removable`.
    """
    spec, started = release.spec, clock.monotonic()
    is_rollback = bool(spec.content and spec.content.restores)
    staged = bool(spec.rollout.stages or spec.rollout.gates or spec.rollout.soak != "0") and not is_rollback
    healthy = (
        staged or options.wait_healthy or bool(spec.take_over) or (spec.rollout.test and not is_rollback)
    )
    progress, last = _ProgressPrinter(healthy), release
    confirmed: dict[str, bool] = {}  # By token.

    async def done(latest: Release | None) -> bool:
        nonlocal last
        if latest is None:
            return False
        _require_unchanged(release, latest)
        last, status = latest, latest.status
        too_few = status.counts.total < max(expected, 1)
        if too_few and status.stages and clock.monotonic() - started < PLACEMENT_LAG_SECONDS:
            return False
        progress.update(status)
        token = status.removal.token if status.removal else ""
        if token and removable is not None and token not in confirmed:
            confirmed[token] = await confirm_if_within(hub, latest, token, removable)
            if not confirmed[token]:
                note(
                    "--yes does not confirm the pending removal, since this command did not cause all of it."
                )
        if confirmed.get(token):
            return False
        leaving = [cluster.name for cluster in status.clusters if cluster.state == "Removing"]
        removing = pruning and status.leaving and not token and not any(map(latest.is_paused_on, leaving))
        if removing and status.phase in ("Healthy", "Progressing"):
            return False
        return has_ended(status, healthy=healthy)

    default_timeout = HEALTHY_SECONDS if healthy or runs_hooks else APPLIED_SECONDS
    await watch_release(hub, release, done, default_timeout if options.timeout is None else options.timeout)
    exact = (
        spec.targets.clusters or spec.targets.count
    )  # A selector may match clusters outside the bound sets.
    report_result(last, pruning=pruning, expected=expected if exact else 0)


async def wait_for_removal(
    hub: Client, release: Release, clusters: Collection[str], tally: ClusterResults, timeout: float
) -> None:
    pending = dict.fromkeys(clusters, "")  # What each cluster's removal is waiting for.
    spec, reported = release.spec, set[str]()

    async def done(latest: Release | None) -> bool:
        if latest and (latest.spec.deletion, latest.spec.delete_data) != (spec.deletion, spec.delete_data):
            raise MusterError(f"someone else has changed what deleting {release.name} deletes meanwhile")
        if latest and not latest.deleting and pending.keys() - set(latest.spec.targets.exclude):
            raise MusterError(f"someone else has changed the targets of {release.name} meanwhile")
        status = latest.status if latest else None
        causes = {cluster.name: cluster.cause for cluster in status.clusters} if status else {}
        # A cluster that the status does not list may be done. Its works decide.
        if pending.keys() - causes.keys() and not (status and status.unlisted and status.leaving):
            works = await list_works(hub, release.name, release.metadata.namespace) if status else {}
            for name in sorted(pending.keys() - works.keys() - causes.keys()):
                del pending[name]
                tally.add(name, None)
        pending.update({name: causes[name] for name in pending.keys() & causes.keys()})
        for cluster in status.clusters if status else ():
            if (
                cluster.name in pending
                and cluster.reason == reasons.HOOK_FAILED
                and cluster.name not in reported
            ):
                if cluster.step == "PreHooks":
                    advice = "Delete it again to run the hook again, or with --no-hooks to skip it."
                    raise MusterError(
                        f"{release.name} is not deleted from {cluster.name}: {cluster.cause}\n{advice}",
                        reason=cluster.reason,
                    )
                reported.add(cluster.name)
                note(f"  {cluster.name}: {cluster.cause}")
        if latest and not latest.deleting and any(map(latest.is_paused_on, pending)):
            raise MusterError(
                f"{latest.name} is paused, so it is deleted only after `muster resume {latest.name}`"
            )
        return not pending and not (latest and latest.deleting)

    try:
        await watch_release(hub, release, done, timeout)
    except MusterError as error:
        if error.reason != reasons.HOOK_FAILED and (
            cause := next((pending[name] for name in sorted(pending) if pending[name]), "")
        ):
            why = error.summary if isinstance(error, WaitTimeout) else error
            raise MusterError(
                f"{release.name} is not deleted from {listed(sorted(pending))}: {why}: {cause}"
            ) from None
        raise


def _require_unchanged(written: Release, latest: Release) -> None:
    """Raises if the status that is to come would be about another command's request."""
    if latest.deleting:
        raise MusterError(f"someone else has deleted {written.name} meanwhile")
    for subject, fields in _REQUESTED.items():
        if any(getattr(_requested(written), field) != getattr(_requested(latest), field) for field in fields):
            raise MusterError(f"someone else has changed the {subject} of {written.name} meanwhile")


def _requested(release: Release) -> ReleaseSpec:
    """The hub may note that a further commit gives the same content."""
    content = release.spec.content
    return replace(release.spec, content=content and replace(content, built=None))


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
                self._print_once(
                    (cluster.name, cluster.cause[: 120 if cluster.reason == reasons.HOOK_RUNNING else 60]),
                    f"  {cluster.name}: {cluster.cause}",
                )
        for stage in status.stages:
            if stage.state == "Soaking":
                self._print_once(stage.name, f"  {stage.name}: soaking until {stage.soak_ends}")
            elif stage.state == "Checking":
                self._print_once((stage.name, "gates"), f"  {stage.name}: checking its gates")

    def _print_once(self, key: object, line: str) -> None:
        if key not in self._printed:
            self._printed.add(key)
            say(line)
