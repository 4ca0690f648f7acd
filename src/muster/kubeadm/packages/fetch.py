"""Gets programs from a bundle or from download addresses. Nothing is kept that fails its checksum."""

import re
import shutil
import sys
import tarfile
from collections.abc import Collection
from pathlib import Path

from muster.api.kubeadm import Downloads
from muster.api.meta import Model
from muster.errors import MusterError
from muster.kubeadm.packages import bundle
from muster.runtime.one_shot import run_request
from muster.sources.downloads import open_url, retrying

_RELEASES = "https://github.com/{}/releases/download/{}"
DEFAULTS = Downloads(
    kubernetes="https://dl.k8s.io/release/v{version}/bin/linux/{arch}/{name}",
    # The static build, since the other needs glibc 2.35.
    containerd=_RELEASES.format(
        "containerd/containerd", "v2.3.6/containerd-static-2.3.6-linux-{arch}.tar.gz"
    ),
    runc=_RELEASES.format("opencontainers/runc", "v1.3.6/runc.{arch}"),
    cni_plugins=_RELEASES.format("containernetworking/plugins", "v1.9.1/cni-plugins-linux-{arch}-v1.9.1.tgz"),
)


class FetchRequest(Model):
    folder: str
    version: str
    bundle: str
    sha256: str
    downloads: Downloads


def download(url: str, path: Path, sha256: str) -> Path:
    def save() -> str:
        with open_url(url) as source, path.open("wb") as file:
            return bundle.HashingReader(source).finish(file)

    path.parent.mkdir(parents=True, exist_ok=True)
    if (found := retrying(save)) != sha256:
        path.unlink()
        raise MusterError(f"{url} has the checksum {found}, and {sha256} is expected")
    return path


def download_programs(
    folder: Path, version: str, architecture: str, downloads: Downloads, have: Collection[str] = ()
) -> None:
    """Fills the folder's bin/ and cni/, except for the files in `have`."""

    def get(template: str, path: Path, checksums: str) -> Path:
        url = template
        for key, value in {"version": version, "arch": architecture, "name": path.name}.items():
            url = url.replace(f"{{{key}}}", value)
        base, _, name = url.rpartition("/")
        print(f"Fetching {url}", file=sys.stderr, flush=True)
        download(url, path, _published_checksum(f"{base}/{checksums.format(name)}", name)).chmod(0o755)
        return path

    for name in bundle.KUBERNETES_PROGRAMS:
        if f"bin/{name}" not in have:
            get(downloads.kubernetes or DEFAULTS.kubernetes, folder / "bin" / name, "{}.sha256")
    if "bin/runc" not in have:
        get(downloads.runc or DEFAULTS.runc, folder / "bin/runc", "runc.sha256sum")
    if "bin/containerd" not in have:
        archive = get(downloads.containerd or DEFAULTS.containerd, folder / "containerd", "{}.sha256sum")
        _extract(archive, folder / "bin", bundle.RUNTIME_PROGRAMS)
    if not any(name.startswith("cni/") for name in have):
        _extract(
            get(downloads.cni_plugins or DEFAULTS.cni_plugins, folder / "plugins", "{}.sha256"),
            folder / "cni",
        )


def _published_checksum(url: str, name: str) -> str:
    """Reads a checksum file, which holds a bare checksum or lines as sha256sum prints them."""

    def read() -> bytes:
        with open_url(url) as source:
            return source.read(1 << 16)

    text = retrying(read).decode("utf-8-sig", errors="replace")
    for digest, listed in re.findall(r"^([0-9a-fA-F]{64})(?:[ \t]+\*?(\S+))?[ \t\r]*$", text, re.MULTILINE):
        if listed.rpartition("/")[2] in ("", name):
            return str(digest).lower()
    raise MusterError(f"{url} has no checksum for {name}")


def _extract(archive: Path, folder: Path, only: Collection[str] = ()) -> None:
    """Extracts the archive's programs by base name, so that no path in it can escape the folder."""
    folder.mkdir(exist_ok=True)
    try:
        with tarfile.open(archive) as tar:
            for entry in tar:
                name = Path(entry.name).name
                wanted = entry.isreg() and entry.mode & 0o100 and (name in only or not only)
                if wanted and (source := tar.extractfile(entry)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(source, file)
                    (folder / name).chmod(0o755)
    except tarfile.TarError:
        raise MusterError(f"what was downloaded as {archive.name} is not a tar archive") from None
    archive.unlink()


def fetch(request: FetchRequest) -> None:
    folder, architecture = Path(request.folder), bundle.local_architecture()
    if not request.bundle:
        return download_programs(folder, request.version, architecture, request.downloads)
    source = bundle.expand_placeholders(request.bundle, request.version)

    def unpack() -> None:
        with Path(source).open("rb") if source.startswith("/") else open_url(source) as file:
            bundle.unpack(file, source, folder, request.version, request.sha256)

    return retrying(unpack)


if __name__ == "__main__":
    run_request(FetchRequest, fetch)
