"""Follows one release with a watch, until it has come to something or the time is up."""

import asyncio
from collections.abc import Awaitable, Callable

from muster import clock
from muster.api.release import RELEASES, Release
from muster.errors import MusterError
from muster.kube.client import Client
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

# A running hub answers within a second, or within its lease if a replica has to take over.
ANSWER_SECONDS = 30
# Right after an edit or a join, a Placement can choose too few clusters for a moment.
LAG_SECONDS = 5


async def follow(
    hub: Client, release: Release, done: Callable[[Release | None], Awaitable[bool]], timeout: float | None
) -> None:
    """Shows `done` each status that is about the present spec, at least once a second, or None once it has gone."""
    informer = Informer(hub, RELEASES, release.metadata.namespace, name=release.name)
    changed, began = asyncio.Event(), clock.monotonic()
    informer.listen(lambda *_: changed.set())

    async def watch() -> None:
        answered = began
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
            if timeout is not None and now - max(answered, began) > min(ANSWER_SECONDS, timeout) - 0.5:
                raise MusterError(
                    f"{informer.error or 'no release controller has answered'}; is `muster hub` running?\n"
                    "The request is recorded, and is carried out once the hub runs."
                )
            if timeout is not None and now - began > timeout:
                raise MusterError(
                    f"not done after {timeout:g} s: {informer.error or cause}\n"
                    f"The hub carries on; see `muster status {release.name}`."
                )
            await pause(changed, 0.5)

    await race(watch(), informer.run())


def is_applied(release: Release) -> bool:
    """Whether every cluster that can has applied the revision that it is meant to have."""
    counts = release.status.counts
    unable = sum(x.state in ("Failed", "Unreachable") and not x.applied for x in release.status.clusters)
    return counts.applied + unable >= counts.total or not (counts.pending or counts.progressing)


def has_ended(release: Release, *, healthy: bool) -> bool:
    """Whether waiting longer would tell a command nothing new. Without `healthy`, being applied is enough."""
    status = release.status
    if status.phase in ("Blocked", "Paused", "AwaitingApproval"):
        return True
    if status.phase == "Failed":
        return all(each.applied for each in status.clusters if each.state == "Progressing")
    if status.phase in ("Pending", "Deleting") or (
        healthy and status.phase in ("Progressing", "RollingBack")
    ):
        return bool(status.counts.total and status.counts.unreachable == status.counts.total)
    return is_applied(release)
