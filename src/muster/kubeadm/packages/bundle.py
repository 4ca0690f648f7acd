"""The bundle format: a tar of programs and images for one version and architecture, led by their checksums."""

import hashlib
import io
import os
import platform
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from muster.api.meta import Json, Model
from muster.errors import MusterError

FORMAT = 1
INDEX = "bundle.json"
KUBERNETES_PROGRAMS = ("kubeadm", "kubelet", "kubectl")
RUNTIME_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr", "runc")
_MEMBER = re.compile(r"(bin|cni|images)/[A-Za-z0-9_][-A-Za-z0-9_.+@]*")
_CHUNK = 1 << 20


class BundleIndex(Model):
    format: int
    version: str
    architecture: str
    files: dict[str, str]  # The SHA-256 of each.


def local_architecture() -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def expand_placeholders(source: str, version: str) -> str:
    """Fills in {version} and {arch}, so that one address can serve them all."""
    return source.replace("{version}", version).replace("{arch}", local_architecture())


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class HashingReader:
    """Computes a file's SHA-256 as it is read."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source, self._digest = source, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(size)
        self._digest.update(data)
        return data

    def finish(self, copy: IO[bytes] | None = None) -> str:
        while data := self.read(_CHUNK):
            if copy:
                copy.write(data)
        return self._digest.hexdigest()


def write(path: Path, version: str, architecture: str, files: Mapping[str, Path]) -> str:
    """Returns the bundle's checksum. The same files always give the same one."""
    if invalid := [name for name in files if not _MEMBER.fullmatch(name)]:
        raise MusterError(f"cannot pack {files[invalid[0]]}: use only letters, digits and -_.+@ in its name")
    sums = {name: checksum(files[name]) for name in sorted(files)}
    index = msgspec.json.encode(BundleIndex(FORMAT, version, architecture, sums))
    partial = path.with_name(f".{path.name}.partial")
    try:
        with tarfile.open(partial, "w") as tar:
            add_to_tar(tar, INDEX, index)
            for name in sums:
                add_to_tar(tar, name, files[name])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return checksum(path)


def add_to_tar(tar: tarfile.TarFile, name: str, content: bytes | Path) -> None:
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        entry = tarfile.TarInfo(name)
        entry.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        tar.addfile(entry, file)


def unpack(source: IO[bytes], what: str, folder: Path, version: str, sha256: str = "") -> None:
    """Unpacks and verifies a bundle in one pass. If it raises, nothing in the folder may be used."""
    whole = HashingReader(source)
    try:
        with tarfile.open(fileobj=whole, mode="r|*", bufsize=_CHUNK) as tar:  # type: ignore[call-overload]
            missing = dict(_read_index(tar, what, version).files)
            while entry := tar.next():
                expected = missing.pop(entry.name, None)
                if expected is None or not entry.isreg() or not _MEMBER.fullmatch(entry.name):
                    raise MusterError(f"the bundle {what} holds {entry.name!r}, which does not belong in it")
                (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / entry.name).open("wb") as file:
                    if HashingReader(tar.extractfile(entry)).finish(file) != expected:
                        raise MusterError(
                            f"{entry.name} in the bundle {what} is damaged; copy the bundle again"
                        )
                (folder / entry.name).chmod(0o755)
    except (tarfile.TarError, EOFError, msgspec.DecodeError) as error:
        raise MusterError(
            f"{what} is damaged, or is not a bundle from `muster node bundle`: {error}"
        ) from None
    if missing:
        raise MusterError(f"the bundle {what} is truncated: it lacks {min(missing)}; copy it again")
    if sha256 and (found := whole.finish()) != sha256:
        raise MusterError(f"the bundle {what} has the checksum {found}, and {sha256} is expected")


def image_names(archive: Path) -> list[str]:
    """The names of the images in an OCI archive, or in one from `docker save`."""
    try:
        with tarfile.open(archive) as tar:
            members = {entry.name.removeprefix("./"): entry for entry in tar}
            chosen = next((name for name in ("index.json", "manifest.json") if name in members), "")
            file = tar.extractfile(members[chosen]) if chosen else None
            listed: Any = msgspec.json.decode(file.read()) if file else []
        entries: list[Json] = listed["manifests"] if chosen == "index.json" else listed
        names = [name for entry in entries for name in _names(entry)]
    except (tarfile.TarError, EOFError, msgspec.DecodeError, KeyError, TypeError, AttributeError):
        names = []
    if not names:
        raise MusterError(f"{archive} is not an archive of named images, as `ctr images export` makes")
    return names


def _names(entry: Json) -> list[str]:
    annotations = entry.get("annotations", {})
    name = annotations.get("io.containerd.image.name") or annotations.get(
        "org.opencontainers.image.ref.name", ""
    )
    return [name] if "/" in name else list(entry.get("RepoTags") or [])


def _read_index(tar: tarfile.TarFile, what: str, version: str) -> BundleIndex:
    entry = tar.next()
    file = tar.extractfile(entry) if entry and entry.isreg() and entry.name == INDEX else None
    if file is None:
        raise tarfile.ReadError(f"it does not start with {INDEX}")
    found = msgspec.json.decode(file.read(_CHUNK), type=Json)
    if found.get("format") != FORMAT:
        raise MusterError(f"the bundle {what} has format {found.get('format')}; upgrade this node's agent")
    index = msgspec.convert(found, BundleIndex)
    if (index.version, index.architecture) != (version, local_architecture()):
        raise MusterError(
            f"the bundle {what} is for Kubernetes {index.version} on {index.architecture},"
            f" and this node needs {version} on {local_architecture()}"
        )
    return index
