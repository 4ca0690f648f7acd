"""Asks the hub to remove a release from some clusters, or from all."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from msgspec.structs import replace

from muster.admin.releases import control
from muster.admin.releases.record import list_works, spec_patch
from muster.api.cluster import ManagedCluster
from muster.api.meta import Json
from muster.api.reasons import release as reasons
from muster.api.release import RELEASES, DeletionPolicy, Release, ReleaseSpec
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases.targets import admits


async def require_unneeded(hub: Client, release: Release, clusters: Collection[str] | None) -> None:
    """Raises if a release that depends on it is to stay on one of the clusters, so that its removal would wait."""
    for other in await hub.list(RELEASES, release.metadata.namespace):
        if release.name in other.spec.depends_on and not other.deleting and other.name != release.name:
            holding = (
                await list_works(hub, other.name, other.metadata.namespace)
            ).keys() - other.spec.targets.exclude
            if clusters is None or not holding.isdisjoint(clusters):
                raise MusterError(
                    f"nothing was done, because {other.name} depends on {release.name};"
                    f" delete {other.name} first, or apply it with --no-depends-on"
                )


def may_reach(release: Release, clusters: Iterable[ManagedCluster]) -> bool:
    """Whether its targets allow one of the clusters, which may still be waiting for its stage."""
    return not release.deleting and any(map(admits(release.spec.targets), clusters))


async def exclude_clusters(
    hub: Client, release: Release, clusters: Collection[str], *, no_hooks: bool = False
) -> Release:
    """Removes it from these clusters until an apply names targets that include them."""

    def patch(old: Release) -> Json:
        targets = replace(
            old.spec.targets,
            exclude=sorted({*old.spec.targets.exclude, *clusters}),
            keep=[name for name in old.spec.targets.keep if name not in clusters],
        )
        skipping = (
            {*old.spec.no_hooks_clusters, *clusters}
            if no_hooks
            else set(old.spec.no_hooks_clusters) - set(clusters)
        )
        return spec_patch(old, replace(_retrying(old), targets=targets, no_hooks_clusters=sorted(skipping)))

    return await control.patch_release(hub, release.name, release.metadata.namespace, patch)


async def delete_release(
    hub: Client,
    release: Release,
    policy: DeletionPolicy | None,
    *,
    delete_data: bool = False,
    no_hooks: bool = False,
) -> Release | None:
    """Returns the release if the hub is still removing its works."""
    name, namespace = release.name, release.metadata.namespace

    def patch(old: Release) -> Json:
        if old.metadata.uid != release.metadata.uid:
            raise MusterError(f"someone else has replaced {name} meanwhile, so nothing was done")
        with_data = (delete_data or old.spec.delete_data) and policy != "Nothing"
        spec = replace(
            _retrying(old), deletion=policy or old.spec.deletion, delete_data=with_data, no_hooks=no_hooks
        )
        return spec_patch(old, spec)

    def undo(old: Release) -> Json:
        if old.deleting or old.metadata.uid != release.metadata.uid:
            return {}
        before = release.spec
        return spec_patch(
            old,
            replace(
                old.spec, deletion=before.deletion, delete_data=before.delete_data, no_hooks=before.no_hooks
            ),
        )

    if not patch(release) and not policy and not delete_data:
        return await hub.delete(RELEASES, release)
    try:
        await control.patch_release(hub, name, namespace, patch)
        return await hub.delete(RELEASES, release)
    except BaseException:
        with suppress(MusterError):  # Or a later, plain deletion would take the data.
            await control.patch_release(hub, name, namespace, undo)
        raise


def _retrying(release: Release) -> ReleaseSpec:
    """Deleting again runs a failed pre-delete hook again."""
    failed = any(x.state == "Removing" and x.reason == reasons.HOOK_FAILED for x in release.status.clusters)
    return replace(release.spec, delete_attempt=release.spec.delete_attempt + failed)
