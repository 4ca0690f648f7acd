"""Reads a release's work whole, also if the hub has lost its stored content and a revision can take its place."""

from collections.abc import Sequence

import msgspec

from muster.api.meta import Document, Json
from muster.kube.client import Client
from muster.manifests.identity import identity
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import checksum, last_stamp
from muster.works.pieces import ContentMissing


async def read_whole(hub: Client, work: Document, wanted: Sequence[Json]) -> ReleaseWork:
    """Lost manifests are needed only to retain dropped objects. So `wanted` can stand in if it drops none."""
    try:
        return await ReleaseWork.read(hub, work)
    except ContentMissing as error:
        stamp, known = last_stamp(work), {checksum(identity(manifest)): manifest for manifest in wanted}
        if not (stamp and known and known.keys() >= set(stamp.checksums())):
            raise ContentMissing(
                f"the work {work.name} cannot be read, so it stays as it is: {error}"
            ) from None
    body = work.json()
    body["spec"]["workload"] = {"manifests": [known[x] for x in stamp.checksums()]}
    return ReleaseWork(Document(work.metadata, msgspec.json.encode(body)), work)
