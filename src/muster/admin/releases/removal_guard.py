"""Confirms a removal from many clusters for `apply --yes`, but only if that apply caused all of it."""

from collections.abc import Collection

from muster.admin.releases.record import ReleaseSettings, ResolvedTargets, list_works, placement_clusters
from muster.api.cluster import CLUSTERS
from muster.api.release import RELEASES, REMOVAL_CONFIRMED, Release
from muster.kube.client import Client
from muster.releases.targets import admits, targets_hash


async def removable_by(hub: Client, request: ReleaseSettings, resolved: ResolvedTargets) -> set[str]:
    """The clusters that the request itself may take the release from. Call it before the request is recorded."""
    eligible, old, new = {cluster.name for cluster in resolved.eligible}, request.based_on, request.targets
    if old is None:
        return set(resolved.works)
    before = old.spec.targets
    staying = await _selected(hub, old) | set(before.keep)
    changed = (targets_hash(before), before.count, before.spread) != (
        targets_hash(new),
        new.count,
        new.spread,
    )
    return staying if changed and new.count else staying - eligible


async def confirm_if_within(hub: Client, release: Release, token: str, removable: Collection[str]) -> bool:
    """A token covers every pending removal, so a single one with another cause rules it out."""
    targets, namespace = release.spec.targets, release.metadata.namespace
    works = await list_works(hub, release.name, namespace)
    holders = {cluster for cluster, found in works.items() if not all(work.deleting for work in found)}
    kept = {cluster.name for cluster in release.status.clusters if cluster.state == "Kept"}
    if holders.difference(await _selected(hub, release), kept, targets.keep, targets.exclude, removable):
        return False
    await hub.patch(
        RELEASES, release.name, namespace, {"metadata": {"annotations": {REMOVAL_CONFIRMED: token}}}
    )
    return True


async def _selected(hub: Client, release: Release) -> set[str]:
    chosen = await placement_clusters(hub, release.placement_name, release.metadata.namespace) or ()
    admitted = filter(admits(release.spec.targets), await hub.list(CLUSTERS))
    return {cluster.name for cluster in admitted if cluster.name in chosen}
