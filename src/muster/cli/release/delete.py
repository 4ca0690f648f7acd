"""delete."""

from typing import TYPE_CHECKING

from muster.cli.cluster_results import ClusterResults
from muster.cli.common_flags import timeout_option
from muster.cli.options import Commands, command, option
from muster.cli.output import say
from muster.cli.release.flags import ClusterOptions, ReleaseOptions, no_hooks_option, no_wait_option
from muster.errors import MusterError, UsageError
from muster.text import counted, listed

if TYPE_CHECKING:
    from muster.api.meta import Object
    from muster.api.release import DeletionPolicy, Release
    from muster.kube.client import Client


def register(commands: Commands) -> None:
    command(
        commands, "delete", delete, "muster delete shop\nmuster delete shop --clusters west --delete-data"
    )


class DeleteOptions(ClusterOptions, ReleaseOptions):
    keep_objects: bool = option(
        "--keep-objects", exclusive="policy", action="store_true", help="leave every object in place"
    )
    everything: bool = option(
        "--everything",
        exclusive="policy",
        action="store_true",
        help="also delete data, adopted objects, and Namespaces and CRDs that contain someone else's objects",
    )
    delete_data: bool = option(
        "--delete-data",
        action="store_true",
        help="also delete claims, volumes and the objects that hold them",
    )
    no_hooks: bool = no_hooks_option()
    wait: bool = no_wait_option()
    timeout: float = timeout_option("2m")

    @property
    def policy(self) -> "DeletionPolicy | None":
        return "Nothing" if self.keep_objects else "Everything" if self.everything else None


async def delete(options: DeleteOptions) -> None:
    """Delete a release's objects from clusters, and wait until they are gone.

    Data stays, and is listed: claims, volumes, and any object whose deletion would take one along. So do
    Namespaces and CRDs that contain someone else's objects. Objects that existed before the release, or that
    another work also manages, stay too. With --clusters or -l, the release stays on the other clusters.
    """
    from contextlib import suppress

    from muster.admin.cluster_selection import select_clusters
    from muster.admin.releases import control, prune, record, removal
    from muster.admin.releases.kept import list_kept
    from muster.api.cluster import check_label_name
    from muster.cli.connect import hub_client
    from muster.cli.release.kept import print_left, print_lists, require_pruned

    check_label_name(options.name, "application")
    _check(options)
    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        release = None
        with suppress(control.ReleasesNotServed):
            release = await control.find(hub, name, namespace)
        is_partial = options.clusters or options.selector
        chosen = await select_clusters(hub, options.clusters, options.selector or "") if is_partial else []
        clusters = {cluster.name for cluster in chosen} if is_partial else None
        works = await record.list_works(hub, name, namespace)
        for cluster in await record.list_records(hub, name, namespace) if release else ():
            works.setdefault(cluster, [])  # Its hooks may run before its first work, or after its last.
        works = {
            cluster: found for cluster, found in works.items() if clusters is None or cluster in clusters
        }
        everything, with_data = options.everything, options.delete_data
        if release and not clusters and not options.keep_objects:
            everything |= release.spec.deletion == "Everything"
            with_data |= release.spec.delete_data
        consent = prune.PruneConsent(with_data or everything, everything)
        if release and not release.deleting:
            await removal.require_unneeded(hub, release, clusters)
        if works or (release and not clusters):
            say(f"Deleting {name}{', with its data,' * consent.data} from {counted(len(works), 'cluster')}")
            if release:
                await _delete_release(hub, release, works, clusters, options)
            else:
                await _delete_works(hub, works, options)
        elif release and clusters and removal.may_reach(release, chosen):
            await removal.exclude_clusters(hub, release, clusters, no_hooks=options.no_hooks)
            say(f"{name} is not on {listed(sorted(clusters))}, and is no longer to be sent there")
        elif not (consent.data and await list_kept(hub, name, namespace, clusters)):
            await print_left(hub, name, namespace, clusters)
            raise MusterError(f"no selected cluster has an application {name!r}; see `muster get releases`")
        elif not options.wait:
            raise UsageError(
                f"only kept objects are left of {name}, and --no-wait cannot go with deleting those"
            )
        if not options.wait:
            if not options.keep_objects:
                say(f"`muster status {name}` lists what is kept, such as data.")
        elif consent.data:  # Also what earlier revisions and removals have left.
            plan = await prune.plan_prune(hub, name, namespace, clusters)
            remaining = await prune.prune(hub, plan, consent, options.timeout)
            print_lists(name, namespace, remaining)
            require_pruned(name, remaining, consent)
        else:
            await print_left(hub, name, namespace, clusters)


def _check(options: DeleteOptions) -> None:
    some_clusters = options.clusters or options.selector
    if some_clusters and options.policy:
        raise UsageError("--keep-objects and --everything are for the whole release, not for some clusters")
    if options.delete_data and options.keep_objects:
        raise UsageError("--delete-data cannot go with --keep-objects")
    if options.delete_data and some_clusters and not options.wait:
        raise UsageError("--delete-data on some clusters has to wait for the removal; leave out --no-wait")


def _tally(clusters: int, options: DeleteOptions) -> ClusterResults:
    result = "deleted" if options.wait else "being deleted"
    return ClusterResults(clusters, f"{result}; its objects stay" if options.keep_objects else result)


async def _delete_release(
    hub: "Client",
    release: "Release",
    works: "dict[str, list[Object]]",
    clusters: set[str] | None,
    options: DeleteOptions,
) -> None:
    from muster.admin.releases import removal
    from muster.cli.release.waiting import wait_for_removal

    tally = _tally(len(works), options)
    remaining = await (
        removal.exclude_clusters(
            hub, release, clusters, no_hooks=options.no_hooks
        )  # Also those that it has yet to reach.
        if clusters
        else removal.delete_release(
            hub, release, options.policy, delete_data=options.delete_data, no_hooks=options.no_hooks
        )
    )
    if remaining and options.wait:
        await wait_for_removal(hub, remaining, works, tally, options.timeout)
    else:
        for cluster in sorted(works):
            tally.add(cluster, None)


async def _delete_works(hub: "Client", works: "dict[str, list[Object]]", options: DeleteOptions) -> None:
    from muster.admin.releases import direct
    from muster.api.release import RELEASE_NAMESPACE
    from muster.cli.release.kept import note_unsaved

    if options.release_namespace != RELEASE_NAMESPACE:
        raise MusterError(f"{options.name} has works but no release; apply it again, and then delete it")
    tally = _tally(len(works), options)
    unsaved = await direct.delete(
        hub,
        options.name,
        works,
        tally.add,
        policy=options.policy,
        delete_data=options.delete_data or options.everything,
        timeout=options.timeout,
        wait=options.wait,
    )
    note_unsaved(unsaved)
    tally.conclude(f"{options.name} is not deleted from")
