"""Reads what a release gives one cluster, and the notes of its chart."""

from contextlib import suppress

from msgspec.structs import replace

from muster.admin.releases.preview import Preview, preview
from muster.api.cluster import ManagedCluster
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.meta import Object
from muster.api.release import Release, Revision
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases import stamps, store
from muster.releases.content import PackedContent
from muster.releases.variants import Variants


async def rendered(
    hub: Client,
    name: str,
    namespace: str,
    variants: Variants,
    cluster: ManagedCluster,
    revision: Revision | None = None,
) -> Preview:
    if not variants.is_recorded:
        content = replace(
            variants.content, manifests=variants.manifests(variants.render(cluster)), patches=[]
        )
        return Preview(PackedContent.of(content), is_stored=True)
    (result,) = (await preview(hub, name, namespace, variants, [cluster], revision)).values()
    if isinstance(result, MusterError):
        raise MusterError(f"{name} cannot be rendered for {cluster.name}: {result}")
    return result


async def revision_for(hub: Client, release: Release, cluster: str) -> Revision:
    """The newest revision, or the one that the cluster has gone back to from it."""
    if not (history := release.status.history):
        raise MusterError(f"{release.name} has no revision yet; see `muster status {release.name}`")
    selector = stamps.selector_for(release.name, release.metadata.namespace)
    head = history[-1]
    for stamp in stamps.stamps_of(await hub.list(WORKS.seen_as(Object), cluster, labels=selector))[:1]:
        if head.state == "RolledBack" or stamp.failed == head.number:
            return next((revision for revision in history if revision.number == stamp.revision), head)
    return next((revision for revision in history if revision.number == release.status.target_revision), head)


async def notes_on(hub: Client, release: Release, cluster: str) -> str:
    """Empty if the chart has none, or they cannot be read."""
    place = release.name, release.metadata.namespace
    with suppress(MusterError):
        record = await hub.get(CLUSTER_RELEASES, stamps.base_name(*place), cluster)
        return (await store.load(hub, *place, record.spec.action.render, store.RENDERS)).open().notes.strip()
    return ""
