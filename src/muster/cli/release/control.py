"""diff, status, history, rollback, approve, pause, resume and label."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, LegacyOptions, add_hub, command, count, names, seconds, text
from muster.cli.output import Table, note, say
from muster.cli.release import flags
from muster.cli.release.apply import add_replace, add_waiting, hint_for, listed
from muster.errors import MusterError, UsageError
from muster.text import counted

if TYPE_CHECKING:
    from muster.api.release import Release, Targets

MAX_NAMED = 20
MAX_HEALTHY_SHOWN = 20


def register(commands: Commands) -> None:
    parser = command(
        commands, "diff", diff, "muster diff shop -f shop.yaml\nmuster diff shop --chart ./chart -l env=prod"
    )
    flags.add_release(parser)
    flags.add_sources(parser)
    flags.add_targets(parser)
    parser.add_argument("--show-secrets", action="store_true", help="do not mask the values of Secrets")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if anything would change")

    parser = command(commands, "status", status, "muster status shop\nmuster status shop --watch")
    flags.add_release(parser)
    parser.add_argument(
        "-w", "--watch", action="store_true", help="follow it until the rollout ends; 1 if it fails"
    )
    parser.add_argument(
        "--timeout", type=seconds, metavar="TIME", help="how long to watch (default: no limit)"
    )

    flags.add_release(command(commands, "history", history, "muster history shop"))

    parser = command(
        commands, "rollback", rollback, "muster rollback shop\nmuster rollback shop --to 3 --replace"
    )
    flags.add_release(parser)
    parser.add_argument(
        "--to", type=count, metavar="REVISION", help="(default: the last good one before this)"
    )
    add_replace(parser)
    add_waiting(parser)

    parser = command(commands, "approve", approve, "muster approve shop\nmuster approve shop --removal")
    flags.add_release(parser)
    parser.add_argument(
        "--removal", action="store_true", help="confirm its removal from many clusters instead"
    )

    flags.add_release(command(commands, "pause", pause, "muster pause shop"))
    flags.add_release(command(commands, "resume", resume, "muster resume shop"))

    examples = "muster label cluster1 cluster2 env=prod\nmuster label -l region=eu ring=2 canary-"
    parser = command(commands, "label", label, examples)
    parser.add_argument(
        "words", metavar="CLUSTER|KEY=VALUE|KEY-", type=text, nargs="+", help="KEY- removes a label"
    )
    parser.add_argument(
        "-l", "--selector", type=text, metavar="LABELS", help="the clusters with these labels"
    )
    add_hub(parser)


def diff(options: LegacyOptions) -> Coroutine[Any, Any, None]:
    """Show what apply would change, and on which clusters.

    Clusters with equal changes are grouped. It compares with what the hub has sent, and changes nothing.
    """
    chosen = flags.read_targets(options)
    return _diff(options, flags.read_sources(options), chosen)


async def _diff(options: LegacyOptions, sources: flags.Sources, chosen: "Targets") -> None:
    from contextlib import suppress

    from muster.admin.releases import control, record, targets
    from muster.admin.releases.diff import preview
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        request = await flags.read_request(hub, options, sources, chosen, rollout={"stages": []})
        old = None
        await targets.able(hub, options.clusters, options.selector or "")
        with suppress(control.NoReleases):
            old = await control.find(hub, request.name, request.namespace)
        reach = await record.reach_of(hub, request)
        release = record.imagined(request, old, reach)
        found = await preview(hub, release, request.content, reach, show_secrets=options.show_secrets)
    for lines, clusters in found.changed.items():
        say(f"On {listed(clusters, MAX_NAMED)}:\n" + "".join(f"  {line}\n" for line in lines))
    if found.same:
        note(f"No change on {listed(found.same, MAX_NAMED)}.")
    if found.kept:
        note(f"It stays as it is on {listed(found.kept, MAX_NAMED)}, unless you add --prune.")
    for cause, clusters in list(found.failing.items())[1:]:
        note(f"It would fail on {listed(clusters, MAX_NAMED)}: {cause}")
    for cause, clusters in found.failing.items():
        raise MusterError(
            f"{options.name} would fail on {listed(clusters, MAX_NAMED)}: {cause}{hint_for(cause)}"
        )
    if found.changed and options.exit_code:
        raise MusterError(
            f"{options.name} would change on {counted(sum(map(len, found.changed.values())), 'cluster')}"
        )


async def status(options: LegacyOptions) -> None:
    """Show how a release stands: its stages, its clusters, and the causes of any failure."""
    from muster.admin.releases import control
    from muster.admin.releases.watch import follow
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        release = await control.get(hub, options.name, options.release_namespace)
        _show(release)
        if not release.observed:
            note(
                "The hub has not taken up its last change yet. If that lasts, see that `muster hub` is running."
            )
        if not options.watch:
            return

        async def done(latest: "Release | None") -> bool:
            nonlocal release
            if latest is None:
                say(f"{release.name} has been deleted.")
                return True
            _show_changes(release, latest)
            release, now = latest, latest.status
            if now.phase in ("Failed", "Degraded", "RolledBack"):
                raise MusterError(f"{release.name}: {now.message}")
            return now.phase == "Healthy" and not now.leaving

        await follow(hub, release, done, options.timeout)


async def history(options: LegacyOptions) -> None:
    """List a release's revisions. The one that clusters get is marked."""
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        now = (await control.get(hub, options.name, options.release_namespace)).status
    rows = [
        (
            f"{each.number}{' *' if each.number == now.target_revision else ''}",
            each.created,
            each.state,
            each.objects,
            f"rollback to {each.restores}" if each.restores else each.source,
            each.failure,
        )
        for each in now.history
    ]
    Table().print([("REVISION", "CREATED", "STATE", "OBJECTS", "SOURCE", "FAILURE"), *rows])


async def rollback(options: LegacyOptions) -> None:
    """Bring back an earlier revision's manifests and patches, on all clusters at once.

    They become a new revision. The targets and the rollout settings stay as they are now.
    """
    from muster.admin.releases import control
    from muster.cli.connect import hub_client
    from muster.cli.release import waiting

    async with hub_client(options) as hub:
        place = options.name, options.release_namespace
        release = await control.rollback(hub, *place, to=options.to, replace=options.replace)
        say(
            f"Rolling {release.name} back to revision {release.spec.content and release.spec.content.restores}"
        )
        if options.wait:
            await waiting.for_rollout(hub, release, options)


async def approve(options: LegacyOptions) -> None:
    """Start the stage of a release that waits for approval."""
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        act = control.confirm_removal if options.removal else control.approve
        now = (await act(hub, options.name, options.release_namespace)).status
    if options.removal and now.removal:
        say(f"Removing {options.name} from {counted(now.removal.waiting, 'cluster')}")
    else:
        revision, _, stage = now.approval.partition("/")
        say(
            f"Approved the stage {stage} of revision {revision}; `muster status {options.name} --watch` follows it."
        )


async def pause(options: LegacyOptions) -> None:
    """Have the hub change nothing on a release's clusters, and roll nothing back, until it is resumed."""
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        await control.pause(hub, options.name, options.release_namespace)
    say(f"{options.name} is paused")


async def resume(options: LegacyOptions) -> None:
    """Let a paused release go on."""
    from muster.admin.releases import control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        await control.resume(hub, options.name, options.release_namespace)
    say(f"{options.name} is resumed")


async def label(options: LegacyOptions) -> None:
    """Set or remove labels of clusters.

    Releases and placements follow at once, so this can deliver or remove applications.
    """
    from muster.admin.releases import targets
    from muster.cli.connect import hub_client

    changes: dict[str, str | None] = {}
    clusters: list[str] = []
    for word in options.words:
        key, equals, value = word.partition("=")
        if equals or word.endswith("-"):
            changes[key if equals else word[:-1]] = value if equals else None
        else:
            clusters += names(word) if word.strip(", ") else [word]
    if not changes or bool(clusters) == bool(options.selector):
        raise UsageError(
            "name clusters or give -l, and then KEY=VALUE or KEY-; as in `muster label east env=prod`"
        )
    async with hub_client(options) as hub:
        selected = await targets.select(hub, clusters or None, options.selector or "")
        await targets.label(hub, selected, changes)
    say(f"Labelled {listed([each.name for each in selected], MAX_NAMED)}")


def _show(release: "Release") -> None:
    now = release.status
    say(f"{release.name}: {now.phase or 'Pending'}" + (f"\n{now.message}." if now.message else ""))
    if len(now.stages) > 1:
        stages = [
            (x.name, x.state, x.counts.total, x.counts.healthy, x.counts.failed, x.counts.unreachable)
            for x in now.stages
        ]
        say("")
        Table().print([("STAGE", "STATE", "CLUSTERS", "HEALTHY", "FAILED", "UNREACHABLE"), *stages])
    few = len(now.clusters) <= MAX_HEALTHY_SHOWN
    shown = [each for each in now.clusters if few or each.state not in ("Healthy", "Pending")]
    if shown:
        say("")
        rows = [(x.name, x.stage or "-", x.revision or "-", x.state, x.cause) for x in shown]
        Table().print([("CLUSTER", "STAGE", "REVISION", "STATE", "CAUSE"), *rows])
    if hidden := len(now.clusters) + now.unlisted - len(shown):
        say(f"({counted(hidden, 'cluster')} not shown)")


def _show_changes(before: "Release", after: "Release") -> None:
    if not after.status.unlisted:
        known = {each.name: (each.state, each.revision, each.cause) for each in before.status.clusters}
        for each in after.status.clusters:
            if known.get(each.name) != (each.state, each.revision, each.cause):
                say(f"  {each.name}: {each.state}" + (f": {each.cause}" if each.cause else ""))
    if (before.status.phase, before.status.message) != (after.status.phase, after.status.message):
        say(f"{after.status.phase}: {after.status.message}")
