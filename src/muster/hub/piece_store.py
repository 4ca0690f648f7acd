"""Stores the manifests of large works as pieces, for releases and add-ons. Watches the pieces' metadata."""

import asyncio
from collections.abc import Callable, Iterable
from functools import lru_cache
from weakref import WeakValueDictionary

import msgspec

from muster.api.cluster import ManagedCluster
from muster.api.content import PIECES, REFERENCE_KIND, UNUSED_SINCE, ContentPieceSpec
from muster.api.meta import Json, Object
from muster.api.work import WorkSummary
from muster.kube.errors import Conflict, NotFound
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.works import pieces, stored_content
from muster.works.pieces import NewPiece
from muster.works.sealer import Sealer
from muster.works.sealing import key_id_of
from muster.works.writer import Refused


@lru_cache(maxsize=256)
def piece_names(digests: str) -> list[str]:
    return list(map(pieces.name_of, digests.split()))


class PieceStore:
    def __init__(self, hub: Manager, sealer: Sealer) -> None:
        self.informer, self._sealer = hub.informers.of(PIECES.seen_as(Object)), sealer
        self.on_loss: Callable[[], object] = lambda: None  # A piece was deleted, and not by the collector.
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._complete: set[str] = set()  # The references whose pieces all exist.
        self.informer.listen(self._changed)

    def needs_rewriting(self, work: WorkSummary, cluster: ManagedCluster, *, is_large: bool) -> bool:
        """Whether its agent has changed, or a piece is lost. `is_large` matters only if it has its manifests."""
        if key_id_of(cluster) is None:
            return False
        if not (digests := work.spec.pieces):
            return is_large and stored_content.fetches_content(cluster)
        if digests not in self._complete and all(map(self.informer.get, piece_names(digests))):
            self._complete.add(digests)
        return digests not in self._complete or not stored_content.fetches_content(cluster)

    async def stored(self, spec: Json, cluster: ManagedCluster, **outline: object) -> Json:
        """The spec to write. It refers to pieces, which exist by then, if it is large and the agent reads them."""
        manifests = spec["workload"]["manifests"]
        if any(map(stored_content.is_reference, manifests)):
            raise Refused(f"a manifest cannot be of the kind {REFERENCE_KIND}")
        if not (stored_content.fetches_content(cluster) and stored_content.is_large(manifests)):
            return spec
        configs = spec.get("manifestConfigs") or []
        # Like deleteOption, these keep objects from being deleted, which must not depend on a piece.
        inline = any((config.get("updateStrategy") or {}).get("type") == "ReadOnly" for config in configs)
        new = pieces.cut(manifests, () if inline else configs, await self._sealer.mac_key(), cluster.name)
        await map_concurrently(self._ensure, [piece for piece in new if not self._is_in_use(piece)], 4)
        reference = stored_content.reference_to([piece.digest for piece in new]) | outline
        return spec | {"workload": {"manifests": [reference]}, "manifestConfigs": configs if inline else []}

    def _is_in_use(self, piece: NewPiece) -> bool:
        found = self.informer.get(pieces.name_of(piece.digest))
        return found is not None and UNUSED_SINCE not in found.metadata.annotations

    async def _ensure(self, piece: NewPiece) -> None:
        """Taking the collector's mark off changes the piece's version, which its deletion would need."""
        name, client = pieces.name_of(piece.digest), self.informer.client
        async with self._locks.setdefault(name, asyncio.Lock()):
            if self._is_in_use(piece):
                return
            unmark = {"metadata": {"annotations": {UNUSED_SINCE: None}}}
            try:
                if self.informer.get(name):
                    self.informer.observe(await client.patch(self.informer.resource, name, "", unmark))
                    return
            except NotFound:
                pass
            _check_metadata(msgspec.json.decode(piece.text, type=pieces.Piece).manifests)
            try:
                await self.informer.create(PIECES.body(name, spec=ContentPieceSpec(pieces.encrypted(piece))))
            except Conflict:
                self.informer.observe(await client.patch(self.informer.resource, name, "", unmark))

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if old and not new:
            self._complete.clear()
            if UNUSED_SINCE not in old.metadata.annotations:
                self.on_loss()


def _check_metadata(manifests: Iterable[msgspec.Raw]) -> None:
    """The API server does this for the manifests in a work, and agents rely on it."""
    for manifest in manifests:
        try:
            msgspec.json.decode(manifest, type=Object)
        except msgspec.ValidationError as error:
            body = msgspec.json.decode(manifest)
            raise Refused(f"{body['kind']} {body['metadata']['name']} is not valid: {error}") from None
