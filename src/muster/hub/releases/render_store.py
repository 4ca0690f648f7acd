"""Saves, reads and collects one release's renders. Few stay in memory, since each cluster may have its own."""

import asyncio
from collections.abc import Iterable

from muster import clock
from muster.api.cluster_release import CLUSTER_RELEASES, ClusterRelease
from muster.api.reasons import release as reasons
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.releases import stamps, store
from muster.releases.content import Content, PackedContent
from muster.works.writer import Refused

MAX_OPEN = 4


class RenderStore:
    def __init__(self, client: Client, release: str, namespace: str) -> None:
        self._client, self._place = client, (release, namespace)
        self._saved_at: dict[str, float] = {}
        self._open: dict[str, Content] = {}
        self._loading = asyncio.Lock()
        self._named: set[str] | None = None  # The digests that the records had at the last collection.

    async def save(self, packed: PackedContent) -> None:
        """A render that was saved lately is too young to be collected, so it need not be saved again."""
        if clock.now() - self._saved_at.get(packed.digest, 0) > store.UPLOAD_SECONDS / 2:
            started = clock.now()
            await store.save(self._client, *self._place, packed, store.RENDERS)
            self._saved_at[packed.digest] = started

    async def load(self, digest: str) -> Content:
        """Raises Refused if it is missing or damaged."""
        async with self._loading:
            if digest not in self._open:
                try:
                    packed = await store.load(self._client, *self._place, digest, store.RENDERS)
                    content = packed.open()
                except KubeError:
                    raise
                except MusterError as error:
                    raise Refused(f"{error} with --rerender", reason=reasons.RENDER_FAILED) from None
                self._open = dict([*self._open.items(), (digest, content)][-MAX_OPEN:])
            return self._open[digest]

    async def has(self, digest: str) -> bool:
        try:
            await self.load(digest)
        except Refused:
            return False
        return True

    async def collect(self, cached: Iterable[ClusterRelease]) -> None:
        """Deletes the renders that no live record names. Call it only while nothing is being rendered."""
        before, named = self._named, _digests(cached)
        self._open, self._saved_at = {}, {}
        if (before is None and named) or (before and before - named):
            selector, dropped = stamps.selector_for(*self._place), (before or set()) - named
            live, settled = (
                _digests(await self._client.list(CLUSTER_RELEASES, labels=selector)),
                clock.now() - store.UPLOAD_SECONDS,
            )
            await store.discard(
                self._client,
                *self._place,
                lambda digest, stored: digest not in live and (stored < settled or digest in dropped),
                store.RENDERS,
            )
        self._named = named


def _digests(records: Iterable[ClusterRelease]) -> set[str]:
    return {render.digest for record in records for render in record.spec.renders}
