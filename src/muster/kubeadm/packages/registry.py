"""Pulls a public image from a registry into an OCI archive, for a bundle."""

import hashlib
import re
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError, UsageError
from muster.kubeadm.packages.bundle import add_to_tar
from muster.kubeadm.packages.fetch import DownloadFailed, download, open_url

_ACCEPT = ", ".join(
    [
        *(f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest")),
        *(f"application/vnd.docker.distribution.{kind}.v2+json" for kind in ("manifest", "manifest.list")),
    ]
)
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
    host, repository, reference = full_name(image)
    server = "registry-1.docker.io" if host == "docker.io" else host
    base, headers = f"{'http' if plain_http else 'https'}://{server}/v2/{repository}", {"Accept": _ACCEPT}

    def manifest(wanted: str) -> tuple[bytes, Json]:
        try:
            text = _read(f"{base}/manifests/{wanted}", headers)
        except DownloadFailed as error:
            if not error.challenge.startswith("Bearer "):
                raise
            headers["Authorization"] = f"Bearer {_token(error.challenge)}"
            text = _read(f"{base}/manifests/{wanted}", headers)
        if ":" in wanted and wanted != _digest(text):
            raise MusterError(f"the registry's manifest of {image} does not match its digest")
        return text, msgspec.json.decode(text, type=Json)

    try:
        text, body = manifest(reference[1:])
        blobs, top = {_digest(text): text}, _descriptor(text, body)
        if "manifests" in body:
            chosen = [entry for entry in body["manifests"] if _matches_platform(entry, architecture)]
            if not chosen:
                raise MusterError(f"{image} is not built for linux/{architecture}")
            text, body = manifest(chosen[0]["digest"])
            # A name with a digest must keep the index that it is the digest of.
            if reference.startswith(":"):
                blobs, top = {}, _descriptor(text, body)
            blobs[_digest(text)] = text
        digests = dict.fromkeys(part["digest"] for part in [body["config"], *body["layers"]])
    except (msgspec.DecodeError, KeyError, TypeError):
        raise MusterError(f"{server} does not answer like a registry for {image}") from None
    top["annotations"] = {"io.containerd.image.name": f"{host}/{repository}{reference}"}
    with tarfile.open(path, "w") as tar, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        add_to_tar(tar, "oci-layout", b'{"imageLayoutVersion":"1.0.0"}')
        add_to_tar(tar, "index.json", msgspec.json.encode({"schemaVersion": 2, "manifests": [top]}))
        for digest in [*blobs, *digests]:
            sha256, url = digest.removeprefix("sha256:"), f"{base}/blobs/{digest}"
            add_to_tar(
                tar,
                f"blobs/sha256/{sha256}",
                blobs.get(digest) or download(url, Path(scratch, "b"), sha256, headers),
            )


def _matches_platform(entry: Json, architecture: str) -> bool:
    platform = entry.get("platform", {})
    return (platform.get("os"), platform.get("architecture")) == ("linux", architecture)


def _descriptor(text: bytes, body: Json) -> Json:
    kind = f"application/vnd.oci.image.{'index' if 'manifests' in body else 'manifest'}.v1+json"
    return {"mediaType": body.get("mediaType", kind), "digest": _digest(text), "size": len(text)}


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _read(url: str, headers: dict[str, str]) -> bytes:
    with open_url(url, headers) as source:
        return source.read(4 << 20)


def _token(challenge: str) -> str:
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    answer = msgspec.json.decode(_read(f"{fields.pop('realm')}?{urlencode(fields)}", {}), type=Json)
    return str(answer.get("token") or answer["access_token"])
