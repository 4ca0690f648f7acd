"""The agent's cache of its works, in which each has its whole spec as soon as its stored content is at hand."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from muster.api.work import WORKS, ManifestWork, WorkSpec
from muster.kube.client import Client
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently
from muster.works import pieces, stored_content
from muster.works.pieces import ContentMissing, Piece

Source = Callable[
    [str], Awaitable[bytes]
]  # Gives the compressed piece with a digest, or raises ContentMissing.


class WholeWork(ManifestWork):
    """A work with stored content. Its status is compact, as on the hub."""

    stored_spec: WorkSpec | None = None


def as_stored(work: ManifestWork) -> WorkSpec:
    return (isinstance(work, WholeWork) and work.stored_spec) or work.spec


def is_unread(work: ManifestWork) -> bool:
    """Whether its manifests are unknown so far. Nothing may be concluded from their absence."""
    return not isinstance(work, WholeWork) and bool(stored_content.digests_in(work.spec))


class WorkCache(Informer[ManifestWork]):
    def __init__(self, hub: Client, cluster_name: str, *sources: Source) -> None:
        """The sources of pieces are tried in turn."""
        super().__init__(hub, WORKS, cluster_name)
        self.compressed: dict[str, bytes] = {}  # By digest.
        self._pieces: dict[str, Piece] = {}
        self._sources = sources
        self._by_digest = self.index("piece", lambda work: stored_content.digests_in(as_stored(work)))

    def store(self, key: str, new: ManifestWork | None) -> None:
        super().store(key, new and self._whole(new))
        if new is None:
            self._forget_unused()

    def observe(self, obj: ManifestWork) -> ManifestWork:
        return super().observe(self._whole(obj))

    async def read(self, work: ManifestWork) -> ManifestWork:
        """The work with its whole spec. It fetches the pieces that it lacks, or raises ContentMissing."""
        if not is_unread(work):
            return work
        stored_content.check_format(work.spec)
        digests = list(dict.fromkeys(stored_content.digests_in(work.spec)))
        found = dict(zip(digests, await map_concurrently(self._fetch, digests, 4), strict=True))
        if (latest := self.get(work.key)) and (whole := self._whole(latest)) is not latest:
            self.store(work.key, whole)
        self._forget_unused()
        return WholeWork(work.metadata, stored_content.whole_spec(work.spec, found), work.status, work.spec)

    async def _fetch(self, digest: str) -> Piece:
        for source in () if digest in self._pieces else self._sources:
            try:
                compressed = await source(digest)
                self._pieces[digest] = pieces.verified(compressed, digest)
                self.compressed[digest] = compressed
                break
            except ContentMissing:
                if source is self._sources[-1]:
                    raise
        return self._pieces[digest]

    def _whole(self, work: ManifestWork) -> ManifestWork:
        with suppress(KeyError, ContentMissing):
            if is_unread(work):
                spec = stored_content.whole_spec(work.spec, self._pieces)
                return WholeWork(work.metadata, spec, work.status, work.spec)
        return work

    def _forget_unused(self) -> None:
        for digest in [digest for digest in self._pieces if not self._by_digest[digest]]:
            del self._pieces[digest], self.compressed[digest]
