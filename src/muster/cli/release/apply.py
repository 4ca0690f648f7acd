"""apply."""

from collections.abc import Collection, Coroutine
from typing import TYPE_CHECKING, Any

from muster.cli.cluster_results import ClusterResults
from muster.cli.options import Commands, command, option
from muster.cli.output import note, say
from muster.cli.release.flags import RequestOptions, RevisionOptions
from muster.cli.release.rollout_flags import DELETION_POLICIES, RolloutOptions
from muster.errors import MusterError, UsageError
from muster.text import counted, listed

if TYPE_CHECKING:
    from muster.admin.releases.record import ReleaseRequest, ReleaseSettings, ResolvedTargets
    from muster.api.cluster import ManagedCluster
    from muster.api.release import Release
    from muster.cli.release.request import LocalInputs
    from muster.kube.client import Client


def register(commands: Commands) -> None:
    examples = """
        muster apply shop -f shop.yaml
        muster apply shop -f manifests/ -n shop --create-namespace -l env=prod
        muster apply shop --chart ./chart --set image.tag=2.1 --canary 1 --waves 25% --soak 5m
        muster apply shop -k overlays/prod --patch regions.yaml --count 3 --spread region --failover 10m
        muster apply shop --source apps --path shop/staging -l env=staging --depends-on database
        muster apply shop-prod --follows shop -l env=prod --approval --window '0 9 * * 1-4' 6h
    """
    command(commands, "apply", apply, examples)


class ApplyOptions(RevisionOptions, RequestOptions, RolloutOptions):
    name: str = option(metavar="NAME", help="the release's name; applying it again makes a new revision")
    yes: bool = option(
        "--yes", action="store_true", help="confirm a removal from many clusters, if this command causes it"
    )
    take_over: bool = option(
        "--take-over",
        action="store_true",
        help="make existing objects the release's own, and retire helm's record of them",
    )
    direct: bool = option(
        "--direct",
        action="store_true",
        help="write ManifestWorks only, for a hub without the release controller",
    )


def apply(options: ApplyOptions) -> Coroutine[Any, Any, None]:
    """Create or update a release, and wait until it is applied.

    What you do not give is kept: the targets, the namespace, a chart's values, the patches and the rollout
    settings. Any --values or --set replaces all values, and any --patch all patches.

    The hub renders a chart for each cluster, and runs its hooks as helm would. Applying the same chart and values
    again changes nothing, unless you add --rerender.

    With --source or --follows, the hub makes the later revisions by itself. A later -f, -k or --chart ends that.

    The hub continues after the command exits: it follows clusters as they join and leave, and rolls a
    failed revision back. Objects that the new revision lacks are deleted once it is healthy, except data.
    Clusters that are no longer selected are left as they are, unless you add --prune.
    """
    from muster.cli.release.request import read_inputs
    from muster.cli.release.rollout import read_health_rules, read_rollout

    given = {
        "rollout": read_rollout(options, follows=bool(options.follows)),
        "health_rules": read_health_rules(options),
        "depends_on": []
        if options.no_depends_on
        else options.depends_on and list(dict.fromkeys(options.depends_on)),
        "replace": options.replace,
        "no_hooks": options.no_hooks,
        "take_over": options.take_over,
        "max_removal": options.max_removal,
        "deletion": DELETION_POLICIES[options.deletion] if options.deletion else None,
    }
    return (_apply if options.has_local_content else _apply_built)(options, read_inputs(options), given)


async def _apply_built(options: ApplyOptions, inputs: "LocalInputs", given: dict[str, Any]) -> None:
    from muster.admin.cluster_selection import select_ready
    from muster.admin.releases import record
    from muster.admin.sources import built_release, lifecycle
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client
    from muster.cli.release.built_request import build_built_request
    from muster.cli.release.waiting import APPLIED_SECONDS, wait_for_rollout

    if options.direct:
        raise UsageError("--direct only takes manifests, --clusters and -l")
    approval = True if options.approval and not options.canary else False if options.no_approval else None
    timeout = APPLIED_SECONDS if options.timeout is None else options.timeout
    async with hub_client(options) as hub:
        request = await build_built_request(hub, options, inputs, approval, **given)
        await select_ready(
            hub, options.clusters, options.selector or ""
        )  # Raises for a mistyped name or label.
        if request.source:
            source = await lifecycle.get(hub, SOURCES, request.source.name, request.namespace)
            if options.wait and (
                problem := lifecycle.problem_of(await lifecycle.fetch(hub, source, timeout))
            ):
                raise MusterError(
                    f"nothing was done, because the source {source.name} is not ready: {problem}"
                )
        resolved = await record.resolve_targets(hub, request)
        removable = await _removable(hub, request, resolved, options)
        release = await built_release.record_built(hub, request, resolved)
        _note_kept(request.name, release.spec.targets.keep, "--prune or `muster delete --clusters`")
        if not options.wait:
            return say("The hub has the release.")
        release = await built_release.wait_until_built(hub, release, timeout)
        if not _is_shipping(release):
            return
        content, expected = release.spec.content, request.targets.count or len(resolved.eligible)
        what = content and (content.origin or content.source)
        say(f"Applying {request.name} ({what}) to {counted(expected, 'cluster')}")
        await wait_for_rollout(
            hub, release, options, expected, pruning=options.prune, removable=removable, runs_hooks=True
        )
        await _print_notes(hub, release)


def _is_shipping(release: "Release") -> bool:
    """To wait for a promotion is what the user has asked for. Any other obstacle is a failure."""
    from muster.api.reasons import source as reasons

    build = release.status.build
    if build and build.reason in (reasons.PROMOTION_WAITING, reasons.NOTHING_PASSED):
        say(f"The hub has the release; {build.message}.")
    elif build and build.reason:
        raise MusterError(f"{release.name} is recorded, but not shipped: {build.message}")
    return not (build and build.reason)


async def _removable(
    hub: "Client", request: "ReleaseSettings", resolved: "ResolvedTargets", options: ApplyOptions
) -> set[str] | None:
    from muster.admin.releases.removal_guard import removable_by

    if not options.yes:
        return None
    # With names it says itself where the release is to be, whatever came before.
    unnamed = resolved.works.keys() - set(options.clusters) if options.prune and options.clusters else set()
    return await removable_by(hub, request, resolved) | unnamed


async def _apply(options: ApplyOptions, inputs: "LocalInputs", given: dict[str, Any]) -> None:
    from muster.admin.cluster_selection import select_ready, why_not_ready
    from muster.cli.connect import hub_client
    from muster.cli.release.request import build_request
    from muster.releases.targets import admits

    async with hub_client(options) as hub:
        request = await build_request(hub, options, inputs, **given)
        ready, skipped = await select_ready(hub, options.clusters, options.selector or "")
        targeted = admits(request.targets)
        for cluster in () if request.targets.placement else filter(targeted, skipped):
            note(f"Skipping {cluster.name}, which {why_not_ready(cluster)}")
        if await _goes_direct(hub, request, options):
            await _apply_works(hub, request, list(filter(targeted, ready)), options)
        else:
            await _apply_release(hub, request, options)


async def _goes_direct(hub: "Client", request: "ReleaseRequest", options: ApplyOptions) -> bool:
    """Whether to write works without a release. Raises if that is called for but cannot work."""
    from muster.admin.releases import control

    needs_release = request.needs_controller or options.wait_healthy
    try:
        if await control.find(hub, request.name, request.namespace) and options.direct:
            raise MusterError(f"{request.name} is a release, whose controller would undo --direct")
    except control.ReleasesNotServed:
        if not options.direct:
            if needs_release:
                raise
            note("This hub has no releases, so the works are written directly: no history, and no rollback.")
            return True
    if options.direct and needs_release:
        raise UsageError("--direct only takes manifests, --clusters and -l")
    return options.direct


async def _apply_release(hub: "Client", request: "ReleaseRequest", options: ApplyOptions) -> None:
    from muster.admin.releases import record
    from muster.cli.release.waiting import wait_for_rollout

    resolved = await record.resolve_targets(hub, request)
    removable = await _removable(hub, request, resolved, options)
    release = await record.record_release(hub, request, resolved)
    if request.based_on and (before := request.based_on.spec).is_built:
        followed = (
            f"the source {before.source.name}" if before.source else before.follows and before.follows.release
        )
        note(f"{request.name} no longer follows {followed}.")
    expected = request.targets.count or len(resolved.eligible)
    _announce(request, expected)
    _note_kept(request.name, release.spec.targets.keep, "--prune or `muster delete --clusters`")
    if options.wait:
        await wait_for_rollout(
            hub,
            release,
            options,
            expected,
            pruning=options.prune,
            removable=removable,
            runs_hooks=request.content.is_recorded,
        )
        if request.content.chart:
            await _print_notes(hub, release)
    else:
        say("The hub has the release.")


async def _apply_works(
    hub: "Client", request: "ReleaseRequest", clusters: "list[ManagedCluster]", options: ApplyOptions
) -> None:
    from muster.admin.releases import direct, record
    from muster.cli.release.kept import note_unsaved, print_left
    from muster.cli.release.waiting import APPLIED_SECONDS

    if not clusters:
        raise MusterError(f"none of the clusters of {request.name} takes work; name others with --clusters")
    works = await record.list_works(hub, request.name, request.namespace)
    _announce(request, len(clusters))
    tally = ClusterResults(len(clusters), "applied" if options.wait else "sent")
    timeout = APPLIED_SECONDS if options.timeout is None else options.timeout
    unsaved = await direct.apply(hub, request, clusters, tally.add, timeout=timeout, wait=options.wait)
    _note_kept(
        request.name, works.keys() - {cluster.name for cluster in clusters}, "`muster delete --clusters`"
    )
    await print_left(hub, request.name, request.namespace)
    note_unsaved(unsaved)
    tally.conclude(f"{request.name} is not applied on")


async def _print_notes(hub: "Client", release: "Release") -> None:
    from muster.admin.releases import control
    from muster.admin.releases.rendered import notes_on

    latest = await control.find(hub, release.name, release.metadata.namespace) or release
    cluster = min((cluster.name for cluster in latest.status.clusters if cluster.applied), default=None)
    if cluster and (notes := await notes_on(hub, release, cluster)):
        say(f"\nNOTES for {cluster}:\n{notes}")


def _announce(request: "ReleaseRequest", clusters: int) -> None:
    objects = request.source if request.content.chart else counted(request.content.objects, "object")
    say(f"Applying {request.name} ({objects}) to {counted(clusters, 'cluster')}")


def _note_kept(name: str, clusters: Collection[str], fix: str) -> None:
    if clusters:
        note(f"{name} stays as it was on {listed(sorted(clusters))}; {fix} removes it there.")
