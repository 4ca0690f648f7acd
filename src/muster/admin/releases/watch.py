"""Watches a release until a caller's condition holds or the time is up."""

import asyncio
from collections.abc import Awaitable, Callable

from muster import clock
from muster.admin.waiting import RECHECK_SECONDS, WaitTimeout
from muster.api.meta import Object
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE_LABEL, RELEASES, Release, ReleaseStatus
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

# A running hub answers within a second, or within its lease if a replica has to take over.
ANSWER_SECONDS = 30


async def watch_release(
    hub: Client, release: Release, done: Callable[[Release | None], Awaitable[bool]], timeout: float | None
) -> None:
    """Calls `done` until it returns True: on each change, and at least once a second.

    It gets the release only while the status describes the current spec, and None once the release is gone.
    """
    informer = Informer(hub, RELEASES, release.metadata.namespace, name=release.name)
    changed, started = asyncio.Event(), clock.monotonic()
    informer.listen(lambda *_: changed.set())

    async def watch() -> None:
        answered = started
        while True:
            now, latest, cause = clock.monotonic(), informer.get(release.key), "the hub has not answered"
            if informer.synced.is_set() and not (latest and latest.metadata.uid == release.metadata.uid):
                if await done(None):
                    return
                raise MusterError(f"{release.name} has been deleted meanwhile")
            if latest and latest.observed and latest.metadata.generation >= release.metadata.generation:
                if await done(latest):
                    return
                answered, cause = now, latest.status.message
            if timeout is not None and now - answered > min(ANSWER_SECONDS, timeout) - RECHECK_SECONDS:
                raise MusterError(
                    f"{informer.error or 'no release controller has answered'}; is `muster hub` running?\n"
                    "The request is recorded, and is carried out once the hub runs."
                )
            if timeout is not None and now - started > timeout:
                advice = f"The hub continues the work; see `muster status {release.name}`."
                raise WaitTimeout(timeout, f"{informer.error or cause}\n{advice}")
            await pause(changed, RECHECK_SECONDS)

    await race(watch(), informer.run())


def has_ended(status: ReleaseStatus, *, healthy: bool) -> bool:
    """Whether waiting longer would tell a command nothing new. Without `healthy`, being applied is enough."""
    if status.phase in ("Blocked", "Paused", "AwaitingApproval", "AwaitingWindow"):
        return True
    if status.phase == "Failed":
        return all(cluster.applied for cluster in status.clusters if cluster.state == "Progressing")
    if status.phase in ("Pending", "Deleting") or (
        healthy and status.phase in ("Progressing", "RollingBack")
    ):
        return bool(status.counts.total and status.counts.unreachable == status.counts.total)
    return _is_applied(status)


def _is_applied(status: ReleaseStatus) -> bool:
    """Whether every cluster has applied its target revision, except those that cannot."""
    counts = status.counts
    stuck = sum(
        cluster.state in ("Failed", "Unreachable", "Paused", "Held") and not cluster.applied
        for cluster in status.clusters
    )
    # The status may not list all of those, but it lists the progressing ones before most.
    applied = sum(cluster.state == "Progressing" and cluster.applied for cluster in status.clusters)
    return counts.applied + stuck >= counts.total or (not counts.pending and applied == counts.progressing)


async def await_on_cluster(hub: Client, release: Release, cluster: str, timeout: float) -> str:
    """Waits until the release is healthy on one cluster. Returns what holds it back, if that needs a person or time."""
    labels, held = (
        f"{RELEASE_LABEL}={release.name},{RELEASE_NAMESPACE_LABEL}={release.metadata.namespace}",
        "",
    )

    async def done(latest: Release | None) -> bool:
        nonlocal held
        if latest is None:
            return True
        status = latest.status
        entry = next((entry for entry in status.clusters if entry.name == cluster), None)
        if entry is None:  # A long list leaves out the healthy clusters first.
            is_healthy = bool(status.unlisted) and status.clusters[-1].state == "Healthy"
            return is_healthy and bool(await hub.list(WORKS.seen_as(Object), cluster, labels=labels))
        if entry.state == "Failed":
            raise MusterError(f"{release.name} has failed on {cluster}: {entry.cause}")
        is_held = entry.state in ("Held", "Paused") or (
            entry.state == "Pending" and has_ended(status, healthy=True)
        )
        held = (entry.cause or status.message) if is_held else ""
        return is_held or entry.state == "Healthy"

    await watch_release(hub, release, done, timeout)
    return held
