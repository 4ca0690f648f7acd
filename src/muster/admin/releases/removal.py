"""Asks the hub to remove a release from some clusters, or from all."""

from collections.abc import Collection

from msgspec.structs import replace

from muster.admin.releases import control
from muster.admin.releases.record import spec_patch
from muster.api.meta import Json
from muster.api.release import RELEASES, DeletionPolicy, Release
from muster.kube.client import Client


async def exclude_clusters(hub: Client, release: Release, clusters: Collection[str]) -> Release:
    """Removes it from these clusters until it is next applied to them."""

    def patch(old: Release) -> Json:
        targets = replace(
            old.spec.targets,
            exclude=sorted({*old.spec.targets.exclude, *clusters}),
            keep=[name for name in old.spec.targets.keep if name not in clusters],
        )
        return spec_patch(old, replace(old.spec, targets=targets))

    return await control.patch_release(hub, release.name, release.metadata.namespace, patch)


async def delete_release(hub: Client, release: Release, policy: DeletionPolicy | None) -> Release | None:
    """Returns the release if the hub is still removing its works."""

    def patch(old: Release) -> Json:
        return spec_patch(old, replace(old.spec, deletion=policy))

    if policy:
        await control.patch_release(hub, release.name, release.metadata.namespace, patch)
    return await hub.delete(RELEASES, release)
