"""Pulls a public image from a registry into an OCI archive, for a bundle."""

import re
import tarfile
import tempfile
from pathlib import Path

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError, UsageError
from muster.kubeadm.packages.bundle import add_to_tar
from muster.sources.access import Access
from muster.sources.programs import run_blocking
from muster.sources.registry import Descriptor, OciManifest, Registry, digest_of

_NAME = re.compile(r"(?:([-\w.]+[.:][-\w.:]+|localhost)/)?([a-z0-9][-a-z0-9_./]*)(?::([-\w.]+))?(?:@(\S+))?")


def full_name(image: str) -> tuple[str, str, str]:
    """The registry, the repository, and ":tag" or "@digest", with the defaults that the kubelet fills in."""
    found = _NAME.fullmatch(image)
    if not found:
        raise UsageError(f"{image!r} is not the name of an image")
    host, repository, tag, digest = found.groups()
    host = host or "docker.io"
    if host == "docker.io" and "/" not in repository:
        repository = f"library/{repository}"
    return host, repository, f"@{digest}" if digest else f":{tag or 'latest'}"


def pull(image: str, architecture: str, path: Path, *, plain_http: bool = False) -> None:
    run_blocking(_pull(image, architecture, path, plain_http))


async def _pull(image: str, architecture: str, path: Path, plain_http: bool) -> None:
    host, repository, reference = full_name(image)
    registry = Registry(host, repository, Access(), plain_http=plain_http)
    text, manifest = await registry.manifest(reference[1:])
    blobs, top = {digest_of(text): text}, _descriptor(text, manifest)
    if manifest.manifests:
        chosen = [entry for entry in manifest.manifests if _matches_platform(entry, architecture)]
        if not chosen:
            raise MusterError(f"{image} is not built for linux/{architecture}")
        text, manifest = await registry.manifest(chosen[0].digest)
        # A name with a digest must keep the index that it is the digest of.
        if reference.startswith(":"):
            blobs, top = {}, _descriptor(text, manifest)
        blobs[digest_of(text)] = text
    top["annotations"] = {"io.containerd.image.name": f"{host}/{repository}{reference}"}
    with tarfile.open(path, "w") as tar, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        add_to_tar(tar, "oci-layout", b'{"imageLayoutVersion":"1.0.0"}')
        add_to_tar(tar, "index.json", msgspec.json.encode({"schemaVersion": 2, "manifests": [top]}))
        for digest, text in blobs.items():
            add_to_tar(tar, f"blobs/{digest.replace(':', '/')}", text)
        for digest, layer in {x.digest: x for x in (manifest.config, *manifest.layers)}.items():
            with Path(scratch, "layer").open("wb") as file:
                await registry.copy_blob(layer, file.write, seconds=None)
            add_to_tar(tar, f"blobs/{digest.replace(':', '/')}", Path(file.name))


def _matches_platform(entry: Descriptor, architecture: str) -> bool:
    return (entry.platform.get("os"), entry.platform.get("architecture")) == ("linux", architecture)


def _descriptor(text: bytes, manifest: OciManifest) -> Json:
    kind = f"application/vnd.oci.image.{'index' if manifest.manifests else 'manifest'}.v1+json"
    return {"mediaType": manifest.media_type or kind, "digest": digest_of(text), "size": len(text)}
