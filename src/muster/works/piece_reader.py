"""Fetches the pieces that a work refers to, so that it can be read whole."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from muster.api.content import PIECES
from muster.api.meta import Document
from muster.api.work import WORKS, ManifestWork
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.runtime.tasks import map_concurrently
from muster.works import pieces, stored_content
from muster.works.pieces import ContentMissing, Piece

CACHED_BYTES = 24 << 20  # For each client. A rollout reads the same pieces for every cluster.


class _Recent:
    def __init__(self) -> None:
        self._pieces, self._size = OrderedDict[str, tuple[Piece, int]](), 0

    async def get(self, hub: Client, digest: str) -> Piece:
        if digest not in self._pieces:
            piece = pieces.verified(await fetch(hub, digest), digest)
            size = sum(map(len, piece.manifests)) + 1000 * (1 + len(piece.manifest_configs))
            self._size += 0 if digest in self._pieces else size
            self._pieces[digest] = piece, size
        self._pieces.move_to_end(digest)
        while self._size > CACHED_BYTES:
            self._size -= self._pieces.popitem(last=False)[1][1]
        return self._pieces[digest][0]


_recent = WeakKeyDictionary[Client, _Recent]()


async def fetch(hub: Client, digest: str) -> bytes:
    """The compressed piece, which is not verified yet."""
    try:
        return pieces.decrypted((await hub.get(PIECES, pieces.name_of(digest))).spec.data, digest)
    except NotFound:
        raise ContentMissing(f"the hub lacks the ContentPiece {pieces.name_of(digest)}") from None


async def read_pieces(hub: Client, digests: Sequence[str]) -> dict[str, Piece]:
    recent = _recent.setdefault(hub, _Recent())
    found = await map_concurrently(lambda digest: recent.get(hub, digest), digests, 4)
    return dict(zip(digests, found, strict=True))


async def whole(hub: Client, work: Document) -> Document:
    """A work without stored content comes back as it is. Raises ContentMissing."""
    spec = WORKS.decode(work.text).spec
    if not (digests := stored_content.digests_in(spec)):
        return work
    stored_content.check_format(spec)
    return stored_content.whole_document(work, await read_pieces(hub, digests))


async def find_whole(hub: Client, name: str, cluster: str) -> ManifestWork | None:
    """For showing or judging it. If its content is missing, it has its reference in place of the manifests."""
    if (found := await hub.find(WORKS.seen_as(Document), name, cluster)) is None:
        return None
    with suppress(ContentMissing):
        found = await whole(hub, found)
    return WORKS.decode(found.text)
