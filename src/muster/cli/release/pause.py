"""pause and resume."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import timeout_option
from muster.cli.options import Commands, command
from muster.cli.output import say
from muster.cli.release.flags import MAX_CLUSTERS_NAMED, ClusterOptions, ReleaseOptions, no_wait_option
from muster.errors import MusterError
from muster.text import listed

if TYPE_CHECKING:
    from muster.api.release import Release


def register(commands: Commands) -> None:
    command(commands, "pause", pause, "muster pause shop\nmuster pause shop --clusters west")
    command(commands, "resume", resume, "muster resume shop\nmuster resume shop -l region=eu")


class PauseOptions(ClusterOptions, ReleaseOptions):
    wait: bool = no_wait_option()
    timeout: float = timeout_option("1m")


async def pause(options: PauseOptions) -> None:
    """Pause a release: nothing is sent, removed, repaired or rolled back on its clusters.

    It waits until the agents have stopped. From then on, a change that you make by hand stays.
    """
    from contextlib import suppress

    from muster.admin.cluster_selection import selected_names
    from muster.admin.releases import control, pausing
    from muster.admin.releases.watch import watch_release
    from muster.admin.waiting import WaitTimeout
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        clusters = await selected_names(hub, options.clusters, options.selector)
        release = await (
            pausing.pause_on(hub, name, namespace, clusters)
            if clusters
            else control.pause(hub, name, namespace)
        )
        if not options.wait:
            return say(f"{name} is being paused{_on(clusters)}")

        async def done(latest: "Release | None") -> bool:
            if latest and not (all(map(latest.is_paused_on, clusters)) if clusters else latest.spec.paused):
                raise MusterError(f"someone else has resumed {name} meanwhile")
            if latest and latest.deleting:
                raise MusterError(f"{name} is being deleted, which a pause does not stop")
            return bool(latest and not latest.status.pausing)

        with suppress(WaitTimeout):  # The works say which clusters are late.
            await watch_release(hub, release, done, options.timeout)
        if late := await pausing.unconfirmed(hub, release, clusters):
            raise MusterError(
                f"{name} is paused on the hub, but that is not confirmed by {listed(late, MAX_CLUSTERS_NAMED)};"
                " an agent may undo changes until it has seen the pause"
            )
    say(f"{name} is paused{_on(clusters)}")


async def resume(options: PauseOptions) -> None:
    """Resume a paused release. Without --clusters or -l, that is on every cluster."""
    from muster.admin.cluster_selection import selected_names
    from muster.admin.releases import control, pausing
    from muster.admin.releases.watch import watch_release
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        clusters = set(options.clusters or ()) or None
        # A paused cluster may have left the fleet since.
        if not (clusters and clusters <= set((await control.get(hub, name, namespace)).spec.paused_clusters)):
            clusters = await selected_names(hub, options.clusters, options.selector)
        release = await (
            pausing.resume_on(hub, name, namespace, clusters)
            if clusters
            else control.resume(hub, name, namespace)
        )

        async def done(latest: "Release | None") -> bool:
            if latest and (
                latest.spec.paused or any(map(latest.is_paused_on, clusters or latest.spec.paused_clusters))
            ):
                raise MusterError(f"someone else has paused {name} meanwhile")
            return latest is not None

        if options.wait:
            await watch_release(hub, release, done, options.timeout)
    say(f"{name} is resumed{_on(clusters)}")


def _on(clusters: set[str] | None) -> str:
    return f" on {listed(sorted(clusters), MAX_CLUSTERS_NAMED)}" if clusters else ""
