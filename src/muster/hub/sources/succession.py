"""Finds the releases that may be taking over a deleted one's objects, as after a rename, and have not done so yet."""

from collections.abc import Sequence

from muster.api.release import Release
from muster.kube.client import Client
from muster.manifests.identity import identity
from muster.releases import store
from muster.releases.build_request import is_built_as_asked
from muster.releases.content import Content


async def unfinished_successors(
    hub: Client, leaving: Sequence[Release], staying: Sequence[Release]
) -> list[str]:
    if not (unfinished := [release for release in staying if not is_delivered(release)]):
        return []
    old = [await _newest_content(hub, release) for release in leaving if release.status.history]
    names = []
    for release in unfinished:
        new = await _newest_content(hub, release) if _has_revision(release) else None
        if any(_may_share(new, content) for content in old):
            names.append(release.name)
    return names


def is_delivered(release: Release) -> bool:
    """Whether all its clusters have applied what it now asks for."""
    status = release.status
    is_rolling_out = (
        status.phase in ("Healthy", "Progressing", "Degraded") and status.target_revision == status.revision
    )
    return _has_revision(release) and is_rolling_out and status.counts.applied == status.counts.total


def _has_revision(release: Release) -> bool:
    spec, status = release.spec, release.status
    if not (release.observed and status.history) or (status.build and status.build.reason):
        return False
    return not spec.is_built or bool(
        is_built_as_asked(spec) and spec.content and spec.content.digest == status.history[-1].digest
    )


async def _newest_content(hub: Client, release: Release) -> Content | None:
    return await store.find_content(hub, release, release.status.history[-1].digest)


def _may_share(first: Content | None, second: Content | None) -> bool:
    """A chart's objects are known only on each cluster."""
    if first is None or second is None or first.chart or second.chart:
        return True
    return not set(map(identity, first.objects)).isdisjoint(map(identity, second.objects))
