"""Reads a release's work whole. If the hub has lost its stored content, the release's revisions stand in for that."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.kept import DELETE_DATA
from muster.api.meta import Document, Json
from muster.api.release import Release
from muster.kube.client import Client
from muster.manifests.identity import identity
from muster.releases import stamps, store
from muster.releases.release_work import ReleaseWork
from muster.works.layout import annotated
from muster.works.pieces import ContentMissing


async def read_whole(hub: Client, release: Release, work: Document) -> ReleaseWork:
    """An old manifest is never applied again, but only retains its object. So any of that object will do."""
    try:
        return await ReleaseWork.read(hub, work)
    except ContentMissing as error:
        stamp = stamps.last_stamp(work)
        kept = await _kept_manifests(hub, release, work.metadata.namespace, stamp.revision) if stamp else ()
        known = {stamps.checksum(identity(manifest)): manifest for manifest in kept}
        if stamp is None or not known.keys() >= set(stamp.checksums()):
            raise ContentMissing(
                f"the work {work.name} cannot be read, so it stays as it is: {error}"
            ) from None
    body = work.json()
    body["spec"]["workload"] = {"manifests": [_without_consent(known[x]) for x in stamp.checksums()]}
    return ReleaseWork(Document(work.metadata, msgspec.json.encode(body)), work)


async def _kept_manifests(hub: Client, release: Release, cluster: str, last: int) -> Sequence[Json]:
    """Those of the revision `last` come last."""
    name, namespace = release.name, release.metadata.namespace
    record = await hub.find(CLUSTER_RELEASES, stamps.base_name(name, namespace), cluster)
    stored = [(revision.number, revision.digest, store.REVISIONS) for revision in release.status.history]
    stored += [
        (render.revision, render.digest, store.RENDERS) for render in (record.spec.renders if record else ())
    ]
    manifests: list[Json] = []
    for _, digest, kind in sorted(stored, key=lambda entry: entry[0] == last):
        with suppress(store.NotStored):
            manifests += (await store.load(hub, name, namespace, digest, kind)).open().manifests
    return manifests


def _without_consent(manifest: Json) -> Json:
    """The lost manifest may not have allowed its data to be deleted."""
    is_given = DELETE_DATA in (manifest["metadata"].get("annotations") or {})
    return annotated(manifest, {DELETE_DATA: "false"}) if is_given else manifest
