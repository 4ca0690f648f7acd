"""Deletes the pieces of stored content that no work names, an add-on's included. Watches pieces and works.

It marks a piece first, and deletes it much later. Whoever is about to name a marked piece takes the mark off.
Revisions name no pieces: each is stored whole, and a rollback stores its pieces again.
"""

import math
from contextlib import suppress

from muster import clock
from muster.api.content import PIECES, UNUSED_SINCE
from muster.api.meta import Object
from muster.api.times import timestamp, unix_time
from muster.api.work import WORK_SUMMARIES, WORKS, WorkSummary
from muster.hub.piece_store import piece_names
from muster.kube.absence import find_strictly
from muster.kube.errors import Conflict, NotFound
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently

GATHER_SECONDS = 60
UNUSED_SECONDS = 1800  # Far longer than a reconcile can take between storing a piece and writing its work.
_KEY = "all"


class PieceCollector(Controller):
    name = "content-pieces"
    workers = 1

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._pieces = self.needs(hub.informers.of(PIECES.seen_as(Object)))
        self._works = self.needs(hub.informers.of(WORK_SUMMARIES))
        self._last_deletion = -math.inf
        self._pieces.listen(lambda old, new: self._look_soon() if new and not old else None)
        self._works.listen(self._work_changed)

    async def reconcile(self, key: str) -> float | None:
        named = _names({work.spec.pieces for work in self._works})
        wrongly_marked = [x for x in self._pieces if (x.name in named) == (_unused_since(x) is not None)]
        await map_concurrently(self._toggle_mark, wrongly_marked, 4)
        marks = [(since, piece) for piece in self._pieces if (since := _unused_since(piece)) is not None]
        if not marks:
            return None
        # Each deletion lists every work, so they are gathered.
        due = max(min(since for since, _ in marks), self._last_deletion) + UNUSED_SECONDS
        if (now := clock.now()) < due:
            return due - now
        named = await self._named_on_server()
        unused = [
            piece for since, piece in marks if since + UNUSED_SECONDS <= now and piece.name not in named
        ]
        await map_concurrently(self._delete, unused, 4)
        self._last_deletion = now
        return UNUSED_SECONDS if len(unused) < len(marks) else None

    async def _toggle_mark(self, piece: Object) -> None:
        mark = timestamp() if _unused_since(piece) is None else None
        with suppress(NotFound):
            await self._pieces.update(piece, {"metadata": {"annotations": {UNUSED_SINCE: mark}}})

    async def _delete(self, piece: Object) -> None:
        with suppress(Conflict):
            await self._pieces.delete(piece, unchanged=True)

    async def _named_on_server(self) -> set[str]:
        """The cache counts for a work only if the server lists the same generation."""
        client, heads, references = self._works.client, WORKS.seen_as(Object), set[str]()
        async for page in client.pages(heads):
            for head in map(heads.decode, page.texts()):
                work = self._works.get(head.key)
                if work is None or work.spec_version != head.spec_version:
                    work = await find_strictly(client, WORK_SUMMARIES, head.name, head.metadata.namespace)
                references.add(work.spec.pieces if work else "")
        return _names(references)

    def _work_changed(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        if (old.spec.pieces if old else "") != (new.spec.pieces if new else ""):
            self._look_soon()

    def _look_soon(self) -> None:
        self.queue.add_after(_KEY, GATHER_SECONDS)


def _names(references: set[str]) -> set[str]:
    return {name for digests in references for name in piece_names(digests)}


def _unused_since(piece: Object) -> float | None:
    with suppress(KeyError, ValueError):
        return unix_time(piece.metadata.annotations[UNUSED_SINCE])
    return None
