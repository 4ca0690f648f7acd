"""Follows an OCI artifact: archives or files as oras and flux push them, or a chart as helm does."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec

from muster.errors import MusterError
from muster.runtime.metrics import SOURCE_FETCHES
from muster.sources import signatures, versions
from muster.sources.access import Access, Address
from muster.sources.addresses import is_loopback
from muster.sources.http import MAX_BYTES, TooLarge
from muster.sources.registry import DIGEST, Descriptor, NotInRegistry, OciManifest, Registry, digest_of
from muster.sources.snapshot import Snapshot, origin_of
from muster.sources.tree import Tree, unpack_archive

CHART_FILE = "chart.tgz"
MAX_LAYERS, MAX_SIGNATURES = 1000, 20
_CHART = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_PROVENANCE = "application/vnd.cncf.helm.chart.provenance.v1.prov"
_BUNDLE = "application/vnd.dev.sigstore.bundle"
_SIGNATURE = "dev.cosignproject.cosign/signature"
_ANNOTATION = "org.opencontainers.image."


class OciRepository:
    def __init__(self, url: str, *, plain_http: bool = False) -> None:
        self._url, self._plain_http = url, plain_http

    async def find(self, ref: str, access: Access) -> tuple[str, str]:
        """The digest that the ref has now, and its tag. Without a ref it is `latest`, or else the highest version."""
        if DIGEST.fullmatch(ref):
            return ref, ""
        registry = self._registry(access)
        if not versions.is_range(ref):
            try:
                tag = ref.replace("+", "_") or "latest"
                return digest_of((await registry.manifest(tag))[0]), tag
            except NotInRegistry:
                if ref:
                    raise
        if (highest := versions.highest(await registry.tags(), ref)) is None:
            raise MusterError(f"{registry.name} has no tag within {ref or 'any version'}")
        return digest_of((await registry.manifest(highest))[0]), highest

    async def fetch(self, id: str, name: str, access: Access, trusted: Sequence[str]) -> Snapshot:
        registry = self._registry(access)
        text, manifest = await registry.manifest(id)
        if sum(layer.size for layer in manifest.layers) > MAX_BYTES or len(manifest.layers) > MAX_LAYERS:
            raise TooLarge(f"{registry.name} passes a limit: 64 MiB, or {MAX_LAYERS:,} layers")
        if not manifest.layers:
            raise MusterError(f"{registry.name} has no files at {name or id}")
        if trusted:
            await _verify(registry, text, manifest, trusted)
        SOURCE_FETCHES.inc()
        notes = manifest.annotations
        subject = notes.get(f"{_ANNOTATION}description") or notes.get(f"{_ANNOTATION}revision", "")
        origin = origin_of(id, name, notes.get(f"{_ANNOTATION}authors", ""), subject)
        return Snapshot(origin, await _tree(registry, manifest))

    def _registry(self, access: Access) -> Registry:
        """As for docker, a registry on this machine has no TLS, unless its CA is given."""
        parts, address = urlsplit(self._url), Address.of(self._url)
        plain = self._plain_http or (is_loopback(address.host) and not access.on(self._url).ca)
        return Registry(parts.netloc, parts.path.strip("/"), access, plain_http=plain)


async def _tree(registry: Registry, manifest: OciManifest) -> Tree:
    if chart := _layer(manifest, _CHART):
        tree = Tree.of_files({CHART_FILE: await registry.blob(chart)})
        tree.default_path = CHART_FILE
        return tree
    files, links = dict[str, bytes](), dict[str, str]()
    for layer in manifest.layers:
        data, title = await registry.blob(layer), layer.annotations.get(f"{_ANNOTATION}title", "")
        is_folder = "io.deis.oras.content.unpack" in layer.annotations
        if title and not is_folder and not title.endswith((".tar", ".tar.gz", ".tgz")):
            files[title.removeprefix("./")] = data
        else:
            await asyncio.to_thread(unpack_archive, data, files, links)
    return await asyncio.to_thread(Tree.of_files, files, links)


async def _verify(registry: Registry, text: bytes, manifest: OciManifest, trusted: Sequence[str]) -> None:
    digest = digest_of(text)
    for referrer in (await registry.referrers(digest))[:MAX_SIGNATURES]:
        bundle = _layer((await registry.manifest(referrer.digest))[1], _BUNDLE)
        if bundle and await signatures.cosign_attests(text, await registry.blob(bundle), trusted):
            return
    with suppress(NotInRegistry):
        for layer in (await registry.manifest(f"{digest.replace(':', '-')}.sig"))[1].layers[-MAX_SIGNATURES:]:
            payload, signature = await registry.blob(layer), layer.annotations.get(_SIGNATURE, "")
            if _signed_digest(payload) == digest and await signatures.cosign_signs(
                payload, signature, trusted
            ):
                return
    what = f"the artifact {digest[:19]}"
    if (chart := _layer(manifest, _CHART)) and (provenance := _layer(manifest, _PROVENANCE)):
        return await signatures.verify_provenance(
            await registry.blob(chart), await registry.blob(provenance), trusted, what
        )
    raise signatures.Unsigned(f"{what} is not signed by a trusted key")


def _signed_digest(payload: bytes) -> object:
    with suppress(msgspec.DecodeError, RecursionError, KeyError, TypeError):
        return msgspec.json.decode(payload)["critical"]["image"]["docker-manifest-digest"]
    return None


def _layer(manifest: OciManifest, type: str) -> Descriptor | None:
    return next((layer for layer in manifest.layers if layer.media_type.startswith(type)), None)
