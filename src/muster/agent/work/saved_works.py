"""Maintains copies of the works and their pieces, in Secrets beside the agent's credential. Watches both.

With them, an agent that restarts fetches no piece again, and repairs drift while the hub is away.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal

from muster.agent.work.work_cache import WorkCache, as_stored
from muster.api.builtin import SECRETS
from muster.api.klusterlet import SAVED_LABEL
from muster.api.meta import Model, Object
from muster.api.work import ManifestWork
from muster.errors import MusterError
from muster.formats.packing import pack, unpack
from muster.kube.client import Client
from muster.manifests.compare import digest
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.works import pieces
from muster.works.pieces import ContentMissing
from muster.works.stored_content import INLINE_BYTES, digests_in

GATHER_SECONDS = 5
SHARDS = 16  # Small works share these, so that a burst of them costs few writes.
_WORKS, _PIECE = "muster-works-", "muster-piece-"
_VERSION = "fleet.muster.dev/version"
_KEY = "all"


class _Shard(Model):
    format: Literal[1]
    works: list[ManifestWork]


class Copies:
    def __init__(self, host: Client, namespace: str) -> None:
        self._host, self.namespace = host, namespace

    async def piece(self, digest: str) -> bytes:
        secret = await self._host.find(SECRETS, _PIECE + pieces.name_of(digest), self.namespace)
        try:
            pieces.verified(compressed := secret.data.get("data", b"") if secret else b"", digest)
        except ContentMissing:
            if secret:  # So that it is saved again.
                await self._host.delete(SECRETS, secret)
            raise
        return compressed

    async def works(self) -> list[ManifestWork]:
        found = []
        for secret in await self._list():
            if secret.name.startswith(_WORKS):
                data = (await self._host.get(SECRETS, secret.name, self.namespace)).data
                try:
                    found += unpack(data.get("data", b""), _Shard, f"the Secret {secret.name}").works
                except MusterError as error:
                    logs.failure("some saved works are left out", error)
        return found

    async def clear(self) -> None:
        for secret in await self._list():
            await self._host.delete(SECRETS, secret)

    async def _list(self) -> Iterable[Object]:
        return await self._host.list(SECRETS.seen_as(Object), self.namespace, labels=SAVED_LABEL)


class SavedWorksController(Controller):
    name = "saved-works"
    workers = 1

    def __init__(self, host: Manager, namespace: str, works: WorkCache) -> None:
        super().__init__()
        self._namespace, self._works = namespace, works
        self.needs(works)
        self._secrets = self.needs(host.informers.of(SECRETS.seen_as(Object), namespace, label=SAVED_LABEL))
        self._secrets.listen(lambda old, new: None if old and new else self._save_soon())
        works.listen(
            lambda old, new: None if old and new and _version(old) == _version(new) else self._save_soon()
        )

    async def reconcile(self, key: str) -> None:
        wanted = set()
        for name, version, data in self._wanted():
            wanted.add(name)
            secret = self._secrets.get(name, self._namespace)
            if secret and secret.metadata.annotations.get(_VERSION) == version:
                continue
            metadata = {"labels": {SAVED_LABEL: "true"}, "annotations": {_VERSION: version}}
            if secret:
                await self._secrets.update(secret, {"metadata": metadata, "data": {"data": data()}})
            else:
                await self._secrets.create(
                    SECRETS.body(name, self._namespace, metadata, data={"data": data()})
                )
        # A piece that is not in memory yet may be about to be read from its copy.
        wanted |= {_PIECE + pieces.name_of(x) for work in self._works for x in digests_in(as_stored(work))}
        for secret in self._secrets:
            if secret.name not in wanted:
                await self._secrets.delete(secret)

    def _wanted(self) -> Iterator[tuple[str, str, Callable[[], bytes]]]:
        """Each Secret's name, its version, and what makes its data."""
        for key, compressed in list(self._works.compressed.items()):
            yield _PIECE + pieces.name_of(key), "1", partial(bytes, compressed)
        shards = defaultdict[str, list[ManifestWork]](list)
        for work in sorted(self._works, key=lambda work: work.name):
            is_small = sum(map(len, as_stored(work).workload.manifests)) <= INLINE_BYTES
            if not work.deleting:
                shards[
                    str(zlib.crc32(work.name.encode()) % SHARDS) if is_small else work.metadata.uid
                ].append(work)
        for shard, works in shards.items():
            yield _WORKS + shard, digest(list(map(_version, works))), partial(_packed, works)

    def _save_soon(self) -> None:
        self.queue.add_after(_KEY, GATHER_SECONDS)


def _version(work: ManifestWork) -> object:
    return work.spec_version, work.metadata.labels, work.metadata.annotations, type(work).__name__


def _packed(works: list[ManifestWork]) -> bytes:
    """Too many are saved as none, so that the other shards still are."""
    try:
        return pack(_Shard(1, [ManifestWork(work.metadata, as_stored(work)) for work in works]), "they")
    except MusterError as error:
        logs.failure("some works cannot be saved for when the hub is away", error)
        return _packed([])
