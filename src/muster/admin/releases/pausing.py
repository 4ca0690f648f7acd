"""Pauses and resumes a release on some clusters, and finds those that have not stopped."""

from collections.abc import Collection

from muster.admin.releases import control
from muster.api.meta import Json
from muster.api.release import Release
from muster.api.work import WORK_SUMMARIES
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases import stamps
from muster.releases.pausing import has_stopped


async def pause_on(hub: Client, name: str, namespace: str, clusters: Collection[str]) -> Release:
    def patch(release: Release) -> Json:
        return {"spec": {"pausedClusters": sorted({*release.spec.paused_clusters, *clusters})}}

    return await control.patch_release(hub, name, namespace, patch)


async def resume_on(hub: Client, name: str, namespace: str, clusters: Collection[str]) -> Release:
    def patch(release: Release) -> Json:
        if release.spec.paused:
            raise MusterError(f"{name} is paused as a whole, which only `muster resume {name}` ends")
        still_paused = [cluster for cluster in release.spec.paused_clusters if cluster not in clusters]
        return {"spec": {"pausedClusters": still_paused or None}}

    return await control.patch_release(hub, name, namespace, patch)


async def unconfirmed(hub: Client, release: Release, clusters: Collection[str] | None) -> list[str]:
    """Those of the clusters, or of all, whose agents have not seen the pause. The status counts only reachable ones."""
    works = await hub.list(
        WORK_SUMMARIES, labels=stamps.selector_for(release.name, release.metadata.namespace)
    )
    running = {work.metadata.namespace for work in works if stamps.owner_of(work) and not has_stopped(work)}
    return sorted(running if clusters is None else running.intersection(clusters))
