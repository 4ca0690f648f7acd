"""A client that reads from an OCI registry. Nothing is returned that does not match its digest."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar
from urllib.parse import urlencode, urljoin

import msgspec
from msgspec import field

from muster.api.meta import Json, Model
from muster.errors import MusterError
from muster.sources import http
from muster.sources.access import Access, Address

MAX_MANIFEST_BYTES = 4 * 1024 * 1024
MAX_TAG_PAGES = 100
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_REFERENCE = re.compile(rf"{DIGEST.pattern}|\w[\w.-]{{0,127}}", re.ASCII)
_ACCEPT = ", ".join(
    [
        *(f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest")),
        *(f"application/vnd.docker.distribution.{kind}.v2+json" for kind in ("manifest", "manifest.list")),
    ]
)

Decoded = TypeVar("Decoded")


class Descriptor(Model):
    digest: str = ""
    size: int = 0
    media_type: str = ""
    annotations: dict[str, str] = {}
    platform: Json = {}


class OciManifest(Model):
    """An index has only `manifests`."""

    media_type: str = ""
    config: Descriptor = field(default_factory=Descriptor)
    layers: list[Descriptor] = []
    manifests: list[Descriptor] = []
    annotations: dict[str, str] = {}


class _Tags(Model):
    tags: list[str] | None = None


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class NotInRegistry(MusterError):
    pass


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """One repository in it."""

    def __init__(self, host: str, repository: str, access: Access, *, plain_http: bool = False) -> None:
        if not re.fullmatch(r"[a-z0-9]+([-._/]+[a-z0-9]+)*", repository) or ".." in repository:
            raise MusterError(f"{repository!r} is not the name of a repository; give a tag with --ref")
        server = "registry-1.docker.io" if host == "docker.io" else host
        self.name = f"{host}/{repository}"
        self._base = f"{'http' if plain_http else 'https'}://{server}/v2/{repository}"
        self._access = replace(access.on(f"oci://{host}"), server=Address.of(self._base).server)
        self._headers = {"Accept": _ACCEPT}

    async def tags(self) -> list[str]:
        url, found = f"{self._base}/tags/list", []
        for _ in range(MAX_TAG_PAGES):
            response = await self._get(url, f"there is no repository {self.name}", MAX_MANIFEST_BYTES)
            found += self._decode(response.body, _Tags).tags or []
            if not (following := re.match(r"<([^>]+)>", response.headers.get("Link", ""))):
                return found
            url = urljoin(url, following[1])
        raise http.TooLarge(f"{self.name} has more than {MAX_TAG_PAGES} pages of tags, which is the limit")

    async def manifest(self, reference: str) -> tuple[bytes, OciManifest]:
        if not _REFERENCE.fullmatch(reference):
            raise MusterError(f"{reference[:200]!r} is not a tag or a digest")
        url, missing = f"{self._base}/manifests/{reference}", f"{self.name} has no {reference}"
        text = (await self._get(url, missing, MAX_MANIFEST_BYTES)).body
        if DIGEST.fullmatch(reference) and reference != digest_of(text):
            raise MusterError(f"the registry's manifest of {self.name} does not match its digest")
        return text, self._decode(text, OciManifest)

    async def referrers(self, digest: str) -> list[Descriptor]:
        """A registry without that API lists them under a tag."""
        for path in f"referrers/{digest}", f"manifests/{digest.replace(':', '-')}":
            try:
                response = await self._get(f"{self._base}/{path}", "", MAX_MANIFEST_BYTES)
            except NotInRegistry:
                continue
            return self._decode(response.body, OciManifest).manifests
        return []

    async def blob(self, layer: Descriptor) -> bytes:
        if layer.size > http.MAX_BYTES:
            raise http.TooLarge(f"{self.name} has a layer of more than 64 MiB, which is the limit")
        chunks: list[bytes] = []
        await self.copy_blob(layer, chunks.append, seconds=120)
        return b"".join(chunks)

    async def copy_blob(
        self, layer: Descriptor, write: Callable[[bytes], object], seconds: float | None
    ) -> None:
        if not DIGEST.fullmatch(layer.digest):
            raise MusterError(f"{self.name} has a layer without a valid digest")
        sha256 = hashlib.sha256()

        def take(chunk: bytes) -> None:
            sha256.update(chunk)
            write(chunk)

        url, missing = f"{self._base}/blobs/{layer.digest}", f"{self.name} lacks its layer {layer.digest}"
        await self._get(url, missing, max(layer.size, MAX_MANIFEST_BYTES), take, seconds)
        if f"sha256:{sha256.hexdigest()}" != layer.digest:
            raise MusterError(f"the layer {layer.digest} of {self.name} does not match its digest")

    async def _get(
        self,
        url: str,
        missing: str,
        limit: int,
        sink: Callable[[bytes], object] | None = None,
        seconds: float | None = 120,
    ) -> http.Response:
        if Address.of(url).server != self._access.server:
            raise MusterError(f"the registry of {self.name} refers to another server")
        for is_first in True, False:
            response = await http.request(
                url, self._access, headers=self._headers, limit=limit, sink=sink, seconds=seconds
            )
            challenge = response.headers.get("WWW-Authenticate", "")
            if not (is_first and response.status == 401 and challenge.lower().startswith("bearer ")):
                break
            self._headers["Authorization"] = f"Bearer {await self._token(challenge)}"
        if response.status == 404:
            raise NotInRegistry(missing)
        http.require_ok(response, url)
        return response

    async def _token(self, challenge: str) -> str:
        """The registry names its token service, which gets the credentials in its place."""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.pop("realm", "")
        if realm.partition("://")[0] not in ("https", Address.of(self._base).scheme):
            raise MusterError(f"the registry of {self.name} names no token service with TLS")
        server = Address.of(realm).server
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}"
        answer = self._decode(await http.download(url, replace(self._access, server=server)), _Token)
        return answer.token or answer.access_token

    def _decode(self, text: bytes, model: type[Decoded]) -> Decoded:
        try:
            return msgspec.json.decode(text, type=model)
        except (msgspec.DecodeError, RecursionError):
            raise MusterError(f"the server does not answer like a registry for {self.name}") from None
