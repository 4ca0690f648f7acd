"""status and history."""

from collections import Counter
from typing import TYPE_CHECKING

from muster.cli.options import Commands, command, option, seconds
from muster.cli.output import Table, note, say
from muster.cli.release.flags import ReleaseOptions
from muster.errors import MusterError
from muster.text import counted

if TYPE_CHECKING:
    from muster.api.release import Release, ReleaseStatus

# With more clusters than this, only those that need attention are shown.
MAX_HEALTHY_SHOWN = 20
FAILING_PHASES = "Failed", "Degraded", "RolledBack", "Blocked"


def register(commands: Commands) -> None:
    command(commands, "status", status, "muster status shop\nmuster status shop --watch")
    command(commands, "history", history, "muster history shop")


class StatusOptions(ReleaseOptions):
    watch: bool = option(
        "-w", "--watch", action="store_true", help="watch until the rollout ends, and exit with 1 if it fails"
    )
    timeout: float | None = option(
        "--timeout", type=seconds, metavar="TIME", help="how long to watch (default: no limit)"
    )


async def status(options: StatusOptions) -> None:
    """Show the state of a release: its stages, its clusters, and the cause of any failure.

    It exits with 1 if the release is Failed, Degraded, RolledBack or Blocked, or if its source cannot be shipped.
    Of a release that has been deleted, it shows what is left on the clusters.
    """
    from muster.admin.releases import control
    from muster.admin.releases.watch import watch_release
    from muster.cli.connect import hub_client
    from muster.cli.release.kept import print_left

    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        if not (release := await control.find(hub, name, namespace)) and await print_left(
            hub, name, namespace
        ):
            raise MusterError(f"there is no release {name!r} in {namespace}, but objects of one are kept")
        release = release or await control.get(hub, name, namespace)
        _print_status(release)
        if not release.observed:
            note(
                "The hub has not processed the last change yet. If that lasts, check that `muster hub` is running."
            )
        if not options.watch:
            if release.status.phase in FAILING_PHASES:
                raise MusterError(f"{name} is {release.status.phase}")
            _require_buildable(release)
            return
        printed = release.status

        async def done(latest: "Release | None") -> bool:
            nonlocal printed
            if latest is None:
                say(f"{release.name} has been deleted.")
                await print_left(hub, name, namespace)
                return True
            _print_changes(printed, latest.status)
            printed = latest.status
            if printed.phase in FAILING_PHASES:
                raise MusterError(f"{release.name}: {printed.message}")
            _require_buildable(latest)
            return (
                printed.phase == "Healthy"
                and not printed.leaving
                and not (printed.build and printed.build.approval)
            )

        await watch_release(hub, release, done, options.timeout)


async def history(options: ReleaseOptions) -> None:
    """List a release's revisions. A star marks the one that clusters get.

    LAST GOOD ON counts the clusters that would return to a revision if a newer one failed. PartlyRolledBack means
    that a revision succeeded, but later failed on some clusters, which went back alone.
    """
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        release = await control.get(hub, options.name, options.release_namespace)
    last_good = Counter(cluster.last_good for cluster in release.status.clusters)
    rows = [
        (
            f"{revision.number}{' *' if revision.number == release.status.target_revision else ''}",
            revision.created,
            revision.state,
            revision.objects or "-",
            last_good[revision.number] or "-",
            f"rollback to {revision.restores}" if revision.restores else revision.origin or revision.source,
            revision.failure,
        )
        for revision in release.status.history
    ]
    Table().print([("REVISION", "CREATED", "STATE", "OBJECTS", "LAST GOOD ON", "SOURCE", "FAILURE"), *rows])
    if unlisted := release.status.unlisted:
        note(f"LAST GOOD ON leaves out {counted(unlisted, 'cluster')} that the status does not list.")


def _require_buildable(release: "Release") -> None:
    if (build := release.status.build) and build.reason and not build.approval:
        raise MusterError(f"{release.name} is not up to date: {build.message}")


def _print_status(release: "Release") -> None:
    from muster.cli.release.kept import print_kept
    from muster.cli.release.result import print_retained
    from muster.releases import status_text

    status = release.status
    say(f"{release.name}: {status.phase or 'Pending'}" + (f"\n{status.message}." if status.message else ""))
    for line in status_text.provenance(release):
        say(line)
    if len(status.stages) > 1:
        stage_rows = [
            (stage.name, stage.state, counts.total, counts.healthy, counts.failed, counts.unreachable)
            for stage in status.stages
            for counts in [stage.counts]
        ]
        say("")
        Table().print([("STAGE", "STATE", "CLUSTERS", "HEALTHY", "FAILED", "UNREACHABLE"), *stage_rows])
    cluster_rows = [
        (
            cluster.name,
            cluster.stage or "-",
            cluster.revision or "-",
            cluster.last_good or "-",
            cluster.state,
            cluster.step or "-",
            cluster.cause,
        )
        for cluster in status.clusters
        if len(status.clusters) <= MAX_HEALTHY_SHOWN or cluster.state not in ("Healthy", "Pending")
    ]
    if cluster_rows:
        say("")
        Table().print(
            [("CLUSTER", "STAGE", "REVISION", "LAST GOOD", "STATE", "STEP", "CAUSE"), *cluster_rows]
        )
    if hidden := len(status.clusters) + status.unlisted - len(cluster_rows):
        say(f"({counted(hidden, 'cluster')} not shown)")
    if status.pausing:
        say(f"Waiting for {counted(status.pausing, 'cluster')} to confirm the pause.")
    print_retained(release)
    print_kept(release.name, release.metadata.namespace, status.kept, status.kept_total)


def _print_changes(before: "ReleaseStatus", after: "ReleaseStatus") -> None:
    if not after.unlisted:
        known = {
            cluster.name: (cluster.state, cluster.revision, cluster.cause) for cluster in before.clusters
        }
        for cluster in after.clusters:
            if known.get(cluster.name) != (cluster.state, cluster.revision, cluster.cause):
                say(f"  {cluster.name}: {cluster.state}" + (f": {cluster.cause}" if cluster.cause else ""))
    if (before.phase, before.message) != (after.phase, after.message):
        say(f"{after.phase}: {after.message}")
