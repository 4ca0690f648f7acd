"""Reads a Source of any type, with the keys from its Secrets."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.api.release_source import Origin, SourceRef
from muster.api.source import Source, SourceType
from muster.errors import MusterError
from muster.kube.client import Client
from muster.sources.access import Access, Address, read_secret, text_in
from muster.sources.chart_repository import ChartRepository
from muster.sources.git import GitRepository
from muster.sources.oci import OciRepository
from muster.sources.signatures import Unsigned, has_key
from muster.sources.snapshot import Snapshot, origin_of

KEPT_SNAPSHOTS = 4  # Releases that follow others need older ones.


@dataclass(frozen=True)
class SourceKeys:
    access: Access = field(default_factory=Access)
    trusted: Sequence[str] = ()  # If there are any, one of them must have signed.
    age: str = field(default="", repr=False)


async def read_keys(hub: Client, source: Source) -> SourceKeys:
    spec, namespace = source.spec, source.metadata.namespace
    names = {spec.credentials, spec.trusted_keys, spec.decryption_keys}
    secrets = {name: await read_secret(hub, name, namespace) for name in sorted(names)}

    def texts(name: str, *suffixes: str) -> list[str]:
        data = secret.data if (secret := secrets[name]) else {}
        return [text_in(data, key) for key in sorted(data) if key.endswith(suffixes)]

    trusted = list(filter(has_key, texts(spec.trusted_keys, ".pub", ".asc")))
    if spec.trusted_keys and not trusted:
        raise MusterError(
            f"the Secret {spec.trusted_keys} has no public key under a name that ends in .pub or .asc"
        )
    access = Access.of(spec.url, secrets[spec.credentials])
    return SourceKeys(access, trusted, "\n".join(texts(spec.decryption_keys, ".agekey")))


class Repository:
    """For one address. It remembers what it has fetched, so a poll that finds nothing new downloads nothing."""

    def __init__(self, source: Source) -> None:
        spec = source.spec
        self._name, self._url, self._ref, self.keys = source.name, spec.url, spec.ref, SourceKeys()
        scheme = Address.of(spec.url).scheme
        known = (
            source.status.type
            if spec.paused or source.status.observed_generation == source.metadata.generation
            else None
        )
        types: dict[str, SourceType] = {"ssh": "Git", "oci": "OCI"}
        self.type = spec.type or types.get(scheme) or known
        if self.type not in {"ssh": ["Git"], "oci": ["OCI", "Helm"]}.get(scheme, ["Git", "Helm", None]):
            raise MusterError(f"a source of the type {self.type} cannot have an address with {scheme}")
        self._charts = ChartRepository(spec.url, plain_http=spec.plain_http)
        self._files = (
            OciRepository(spec.url, plain_http=spec.plain_http)
            if scheme == "oci"
            else GitRepository(spec.url)
        )
        self._snapshots: dict[str, Snapshot] = {}
        self._current: Snapshot | None = None
        self._fetching = asyncio.Lock()

    async def refresh(self, keys: SourceKeys, pinned: Origin | None = None) -> Origin:
        """Looks what the ref has now, or goes to `pinned`."""
        if keys.trusted != self.keys.trusted:
            self._snapshots.clear()
        self.keys = keys
        if self.type != "Helm":
            try:
                id, name = (
                    (pinned.id, pinned.ref) if pinned else await self._files.find(self._ref, keys.access)
                )
            except MusterError:
                if self.type or not await self._has_index():
                    raise
            else:
                self.type = self.type or "Git"
                self._current = await self._fetch(id, name)
                return self._current.origin
        self.type = "Helm"
        return replace(origin_of(await self._charts.refresh(keys.access), "index"), source=self._name)

    async def open(self, ref: SourceRef, at: Origin | None = None) -> tuple[Snapshot, str]:
        """What a release gets, now or `at` another version, and the path in that."""
        if self.type == "Helm":
            version = at.id if at else ref.version or self._ref
            chart = await self._charts.chart(ref.path, version, self.keys.access, self.keys.trusted)
            return Snapshot(replace(chart.origin, source=self._name), chart.tree), chart.tree.default_path
        if ref.version:
            raise MusterError(f"{self._name} is no chart repository, so the version is the source's own ref")
        assert self._current
        is_current = at is None or at.id == self._current.origin.id
        snapshot = await self._fetch(at.id, at.ref) if at and not is_current else self._current
        return snapshot, snapshot.tree.default_path or ref.path

    async def _has_index(self) -> bool:
        with suppress(MusterError):
            return bool(await self._charts.refresh(self.keys.access))
        return False

    async def _fetch(self, id: str, name: str) -> Snapshot:
        async with self._fetching:
            snapshot = self._snapshots.pop(id, None)
            if snapshot is None:
                snapshot = await self._fetch_signed(id, name)
            self._snapshots = dict([*self._snapshots.items(), (id, snapshot)][-KEPT_SNAPSHOTS:])
            return Snapshot(
                replace(snapshot.origin, source=self._name, ref=origin_of("", name).ref), snapshot.tree
            )

    async def _fetch_signed(self, id: str, name: str) -> Snapshot:
        """A commit that is asked for by its hash may be signed only through the tag that it was found under."""
        access, trusted = self.keys.access, self.keys.trusted
        try:
            return await self._files.fetch(id, name, access, trusted)
        except Unsigned:
            if name and (tag := (await self._files.find(name, access))[0]) != id:
                snapshot = await self._files.fetch(tag, name, access, trusted)
                if snapshot.origin.id == id:
                    return snapshot
            raise
