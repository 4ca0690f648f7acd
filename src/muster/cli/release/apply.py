"""apply and delete."""

from collections.abc import Collection, Coroutine
from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, LegacyOptions, Parser, add_timeout, command, seconds
from muster.cli.output import note, say
from muster.cli.release import flags
from muster.cli.tally import Tally
from muster.errors import MusterError, UsageError
from muster.text import counted

if TYPE_CHECKING:
    from muster.admin.releases.record import Request
    from muster.api.cluster import ManagedCluster
    from muster.api.release import Targets
    from muster.kube.client import Client

DIRECT_TIMEOUT = 120


def register(commands: Commands) -> None:
    examples = """
        muster apply shop -f shop.yaml
        muster apply shop -f manifests/ -n shop --create-namespace -l env=prod
        muster apply shop --chart ./chart --set image.tag=2.1 --canary 1 --waves 25% --soak 5m
        muster apply shop -k overlays/prod --patch regions.yaml --count 3 --spread region --failover 10m
    """
    parser = command(commands, "apply", apply, examples)
    flags.add_release(parser, "the release's name; applying it again makes a new revision")
    flags.add_sources(parser)
    flags.add_targets(parser)
    flags.add_rollout(parser)
    add_replace(parser)
    parser.add_argument("--yes", action="store_true", help="confirm a removal from many clusters")
    parser.add_argument(
        "--direct", action="store_true", help="write works only, for a hub that runs no releases"
    )
    add_waiting(parser)

    parser = command(commands, "delete", delete, "muster delete shop\nmuster delete shop --clusters west")
    flags.add_release(parser)
    flags.add_targets(parser, scheduled=False)
    extent = parser.add_mutually_exclusive_group().add_argument
    extent(
        "--keep-objects",
        dest="deletion",
        action="store_const",
        const="nothing",
        help="leave every object in place",
    )
    extent(
        "--everything",
        dest="deletion",
        action="store_const",
        const="everything",
        help="also delete adopted objects, and Namespaces and CRDs that hold others' objects",
    )
    parser.add_argument(
        "--no-wait", dest="wait", action="store_false", help="return once the hub has the request"
    )
    add_timeout(parser, "2m")


def add_replace(parser: Parser) -> None:
    parser.add_argument(
        "--replace", action="store_true", help="recreate objects to change their immutable fields"
    )


def add_waiting(parser: Parser) -> None:
    one = parser.add_mutually_exclusive_group().add_argument
    one("--no-wait", dest="wait", action="store_false", help="return once the hub has the request")
    one(
        "--wait-healthy",
        action="store_true",
        help="wait until it is healthy, as with stages, and not just applied",
    )
    parser.add_argument(
        "--timeout", type=seconds, metavar="TIME", help="how long to wait (default: 2m, or 30m for health)"
    )


def apply(options: LegacyOptions) -> Coroutine[Any, Any, None]:
    """Record a release, and wait until it is applied.

    The hub carries on after the command: it follows clusters as they come and go, and rolls a failed
    revision back. Objects that the last revision had, and this one lacks, are deleted. Clusters that
    are no longer selected are left as they are, unless you add --prune.
    """
    chosen, rollout = flags.read_targets(options), flags.read_rollout(options)
    return _apply(options, flags.read_sources(options), chosen, rollout)


async def _apply(
    options: LegacyOptions, sources: flags.Sources, chosen: "Targets", rollout: dict[str, Any]
) -> None:
    from muster.admin.releases import control, direct, record, targets
    from muster.cli.connect import hub_client
    from muster.cli.release import waiting

    settings = {"max_removal": options.max_removal, "deletion": flags.deletion_policy(options)}
    async with hub_client(options) as hub:
        request = await flags.read_request(
            hub, options, sources, chosen, rollout=rollout, replace=options.replace, **settings
        )
        clusters, unable = await targets.able(hub, options.clusters, options.selector or "")
        for cluster in () if options.placement else unable:
            note(f"Skipping {cluster.name}, which {targets.why_not(cluster)}")
        try:
            if await control.find(hub, request.name, request.namespace) and options.direct:
                raise MusterError(f"{request.name} is a release, whose controller would undo --direct")
        except control.NoReleases as error:
            if not options.direct:
                _require_plain(request, options, error)
                note(
                    "This hub has no releases, so the works are written directly: no history, and no rollback."
                )
            options.direct = True
        if options.direct:
            _require_plain(request, options, UsageError("--direct only takes manifests, --clusters and -l"))
            return await _apply_directly(hub, request, clusters, options)
        reach = await record.reach_of(hub, request)
        if request.namespace == "muster":
            await direct.require_free_name(hub, request.name, reach.eligible)
        release = await record.record(hub, request, reach)
        expected = options.count or len(reach.eligible)
        say(
            f"Applying {request.name} ({counted(request.content.objects, 'object')}) to {counted(expected, 'cluster')}"
        )
        _note_kept(request.name, release.spec.targets.keep, "--prune or `muster delete --clusters`")
        if options.wait:
            await waiting.for_rollout(
                hub, release, options, expected, pruning=options.prune, confirm=options.yes
            )
        else:
            say("The hub has the release.")


async def delete(options: LegacyOptions) -> None:
    """Delete a release's objects from clusters, and wait until they have gone.

    Objects that were there before it or that another work also holds stay, and so do Namespaces and
    CRDs that hold others' objects. With --clusters or -l, the release stays on the other clusters.
    """
    from contextlib import suppress

    from muster.admin.releases import control, direct, record, targets
    from muster.api.cluster import check_label_name
    from muster.cli.connect import hub_client
    from muster.cli.release import waiting

    check_label_name(options.name, "application")
    partly, deletion = bool(options.clusters or options.selector), flags.deletion_policy(options)
    if partly and deletion:
        raise UsageError("--keep-objects and --everything are for the whole release, not for some clusters")
    async with hub_client(options) as hub:
        release = None
        with suppress(control.NoReleases):
            release = await control.find(hub, options.name, options.release_namespace)
        works = await record.works_of(hub, options.name, options.release_namespace)
        if partly:
            selected = await targets.select(hub, options.clusters, options.selector or "")
            works = {cluster.name: works[cluster.name] for cluster in selected if cluster.name in works}
        if not works and (partly or not release):
            raise MusterError(
                f"no selected cluster has an application {options.name!r}; see `muster get releases`"
            )
        if not release and (deletion or options.release_namespace != "muster"):
            raise MusterError(f"{options.name} has works but no release; apply it again, and then delete it")
        say(f"Deleting {options.name} from {counted(len(works), 'cluster')}")
        tally = Tally(len(works), "deleted" if options.wait else "being deleted")
        if not release:
            await direct.withdraw(
                hub, options.name, works, tally.add, timeout=options.timeout, wait=options.wait
            )
            return tally.conclude(f"{options.name} has not gone from")
        left = await (
            record.exclude(hub, release, works) if partly else record.delete(hub, release, deletion)
        )
        if left and options.wait:
            await waiting.for_removal(hub, left, works, tally, options.timeout)
        else:
            for cluster in sorted(works):
                tally.add(cluster, None)


def _require_plain(request: "Request", options: LegacyOptions, refusal: MusterError) -> None:
    targets = request.targets
    scheduled = targets.placement or targets.count or request.prune or request.max_removal is not None
    staged = request.rollout or options.wait_healthy or request.replace or request.deletion
    if scheduled or staged or request.content.varies or request.namespace != "muster":
        raise refusal


async def _apply_directly(
    hub: "Client", request: "Request", clusters: "list[ManagedCluster]", options: LegacyOptions
) -> None:
    from muster.admin.releases import direct
    from muster.admin.releases.bundle import Bundle

    bundle = Bundle.of(request.name, request.content.content)
    others = (await direct.holders(hub, bundle.name)).keys() - {cluster.name for cluster in clusters}
    say(
        f"Applying {bundle.name} ({counted(len(bundle.manifests), 'object')}) to {counted(len(clusters), 'cluster')}"
    )
    tally = Tally(len(clusters), "applied" if options.wait else "sent")
    timeout = DIRECT_TIMEOUT if options.timeout is None else options.timeout
    await direct.deliver(hub, bundle, clusters, tally.add, timeout=timeout, wait=options.wait)
    _note_kept(bundle.name, others, "`muster delete --clusters`")
    tally.conclude(f"{bundle.name} is not applied on")


def _note_kept(name: str, clusters: Collection[str], cure: str) -> None:
    if clusters:
        note(f"{name} stays as it was on {listed(clusters)}; {cure} removes it there.")


def hint_for(cause: str) -> str:
    if 'namespaces "' in cause:
        return "\nCreate the namespace, or pass -n with --create-namespace."
    if "unless the object is replaced" in cause and "alone to delete" not in cause:
        return "\nPass --replace to delete the object and make it anew."
    if "needs a value from the cluster" in cause:
        return "\nSet it, as with `muster label`, or give the placeholder a default."
    return ""


def listed(clusters: Collection[str], most: int = 5) -> str:
    return ", ".join(sorted(clusters)[:most]) + (
        f" and {len(clusters) - most} more" if len(clusters) > most else ""
    )
