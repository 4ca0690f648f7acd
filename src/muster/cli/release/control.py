"""rollback and approve."""

from muster.cli.options import Commands, command, count, option
from muster.cli.output import say
from muster.cli.release.flags import ReleaseOptions, RevisionOptions
from muster.text import counted


def register(commands: Commands) -> None:
    command(commands, "rollback", rollback, "muster rollback shop\nmuster rollback shop --to 3 --replace")
    command(commands, "approve", approve, "muster approve shop\nmuster approve shop --removal")


class RollbackOptions(RevisionOptions, ReleaseOptions):
    to: int | None = option(
        "--to",
        type=count,
        metavar="REVISION",
        help="the revision to restore (default: the last good one before this)",
    )


async def rollback(options: RollbackOptions) -> None:
    """Restore an earlier revision's manifests, patches and values, on all clusters at once.

    They become a new revision. The targets and the rollout settings do not change. A release with a source
    stays there until what it uses in the source changes.
    """
    from muster.admin.releases import control
    from muster.admin.releases.record import list_records
    from muster.cli.connect import hub_client
    from muster.cli.release.waiting import wait_for_rollout

    async with hub_client(options) as hub:
        release = await control.rollback(
            hub,
            options.name,
            options.release_namespace,
            to=options.to,
            replace=options.replace,
            no_hooks=options.no_hooks,
        )
        content = release.spec.content
        say(f"Rolling {release.name} back to revision {content and content.restores}")
        if options.wait:
            runs_hooks = bool(await list_records(hub, release.name, release.metadata.namespace))
            await wait_for_rollout(hub, release, options, runs_hooks=runs_hooks)


class ApproveOptions(ReleaseOptions):
    removal: bool = option(
        "--removal",
        exclusive="what",
        action="store_true",
        help="confirm its removal from many clusters instead",
    )
    now: bool = option(
        "--now", exclusive="what", action="store_true", help="let this revision skip its windows instead"
    )


async def approve(options: ApproveOptions) -> None:
    """Let a release go on with what waits for approval: a stage, a promotion, or a large drop in its source."""
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        action = (
            control.confirm_removal
            if options.removal
            else control.skip_windows
            if options.now
            else control.approve
        )
        status = (await action(hub, options.name, options.release_namespace)).status
    follow = f"`muster status {options.name} --watch` follows it."
    if options.removal and status.removal:
        say(f"Removing {options.name} from {counted(status.removal.waiting, 'cluster')}")
    elif options.now:
        say(f"Revision {status.revision} waits for no window; {follow}")
    elif status.approval:
        revision, _, stage = status.approval.partition("/")
        say(f"Approved the stage {stage} of revision {revision}; {follow}")
    else:
        say(f"Approved what waited; {follow}")
