"""delete."""

from typing import TYPE_CHECKING

from muster.cli.cluster_results import ClusterResults
from muster.cli.common_flags import timeout_option
from muster.cli.options import Commands, command, option
from muster.cli.output import say
from muster.cli.release.flags import ClusterOptions, ReleaseOptions, no_wait_option
from muster.errors import MusterError, UsageError
from muster.text import counted

if TYPE_CHECKING:
    from muster.api.release import DeletionPolicy


def register(commands: Commands) -> None:
    command(commands, "delete", delete, "muster delete shop\nmuster delete shop --clusters west")


class DeleteOptions(ClusterOptions, ReleaseOptions):
    keep_objects: bool = option(
        "--keep-objects", exclusive="policy", action="store_true", help="leave every object in place"
    )
    everything: bool = option(
        "--everything",
        exclusive="policy",
        action="store_true",
        help="also delete adopted objects, and Namespaces and CRDs that contain someone else's objects",
    )
    wait: bool = no_wait_option()
    timeout: float = timeout_option("2m")

    @property
    def policy(self) -> "DeletionPolicy | None":
        return "Nothing" if self.keep_objects else "Everything" if self.everything else None


async def delete(options: DeleteOptions) -> None:
    """Delete a release's objects from clusters, and wait until they are gone.

    Objects that existed before the release, or that another work also manages, stay. So do Namespaces and
    CRDs that contain someone else's objects. With --clusters or -l, the release stays on the other clusters.
    """
    from contextlib import suppress

    from muster.admin.cluster_selection import select_clusters
    from muster.admin.releases import control, direct, record, removal
    from muster.api.cluster import check_label_name
    from muster.api.release import RELEASE_NAMESPACE
    from muster.cli.connect import hub_client
    from muster.cli.release.waiting import wait_for_removal

    name, namespace = options.name, options.release_namespace
    check_label_name(name, "application")
    some_clusters = bool(options.clusters or options.selector)
    if some_clusters and options.policy:
        raise UsageError("--keep-objects and --everything are for the whole release, not for some clusters")
    async with hub_client(options) as hub:
        release = None
        with suppress(control.ReleasesNotServed):
            release = await control.find(hub, name, namespace)
        works = await record.list_works(hub, name, namespace)
        if some_clusters:
            selected = await select_clusters(hub, options.clusters, options.selector or "")
            works = {cluster.name: works[cluster.name] for cluster in selected if cluster.name in works}
        if not works and (some_clusters or not release):
            raise MusterError(f"no selected cluster has an application {name!r}; see `muster get releases`")
        if not release and (options.policy or namespace != RELEASE_NAMESPACE):
            raise MusterError(f"{name} has works but no release; apply it again, and then delete it")
        say(f"Deleting {name} from {counted(len(works), 'cluster')}")
        tally = ClusterResults(len(works), "deleted" if options.wait else "being deleted")
        if not release:
            await direct.delete(hub, name, works, tally.add, timeout=options.timeout, wait=options.wait)
            return tally.conclude(f"{name} is not deleted from")
        remaining = await (
            removal.exclude_clusters(hub, release, works)
            if some_clusters
            else removal.delete_release(hub, release, options.policy)
        )
        if remaining and options.wait:
            await wait_for_removal(hub, remaining, works, tally, options.timeout)
        else:
            for cluster in sorted(works):
                tally.add(cluster, None)
