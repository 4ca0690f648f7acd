"""Makes a bundle from local files and from downloads."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from muster.api.kubeadm import DEFAULT_REPOSITORY, Downloads
from muster.errors import MusterError, UsageError
from muster.kubeadm.images import etcd_restore_image
from muster.kubeadm.packages import bundle
from muster.kubeadm.packages.fetch import download_programs
from muster.kubeadm.packages.images import pull


@dataclass(frozen=True, kw_only=True)
class BundleContents:
    version: str
    architecture: str
    binaries: Sequence[Path] = ()
    cni_plugins: Sequence[Path] = ()
    archives: Sequence[Path] = ()
    images: Sequence[str] = ()
    downloads: Downloads = field(default_factory=Downloads)
    repository: str = DEFAULT_REPOSITORY
    is_mirror: bool = False  # The repository has upstream's folders.
    plain_http: bool = False
    offline: bool = False


def pack(path: Path, contents: BundleContents, progress: Callable[[str], None]) -> str:
    """Returns the bundle's checksum."""
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"cannot write {path}: give a file's name, in a folder that exists")
    files = _local_files("bin", contents.binaries, (*bundle.KUBERNETES_PROGRAMS, *bundle.RUNTIME_PROGRAMS))
    files |= _local_files("cni", contents.cni_plugins)
    archives = [archive for given in contents.archives for archive in _expand(given, "*.tar*")]
    packed = {name.rpartition("/")[2] for archive in archives for name in bundle.image_names(archive)}
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".bundle-") as name:
        scratch, images = Path(name), list(contents.images)
        if not contents.offline:
            download_programs(scratch, contents.version, contents.architecture, contents.downloads, files)
            files = {str(file.relative_to(scratch)): file for file in scratch.glob("*/*")} | files
        if missing := [name for name in bundle.KUBERNETES_PROGRAMS if f"bin/{name}" not in files]:
            raise UsageError(f"a bundle needs {', '.join(missing)}; name them with --binary")
        if not os.access(files["bin/kubeadm"], os.X_OK):  # A downloaded file may not be executable.
            files["bin/kubeadm"] = Path(shutil.copyfile(files["bin/kubeadm"], scratch / "kubeadm"))
            files["bin/kubeadm"].chmod(0o700)
        native = contents.architecture == bundle.local_architecture()
        if native and (found := _run_kubeadm(files["bin/kubeadm"], "version", "-oshort")) != [
            f"v{contents.version}"
        ]:
            raise UsageError(
                f"that kubeadm is {' '.join(found)}, and the bundle is to be v{contents.version}"
            )
        if not contents.offline:
            kubeadm = files["bin/kubeadm"] if native else _native_kubeadm(scratch / "own", contents)
            flags = [f"--kubernetes-version=v{contents.version}", f"--image-repository={contents.repository}"]
            needed = _run_kubeadm(kubeadm, "config", "images", "list", *flags)
            if contents.is_mirror:
                flat = f"{contents.repository}/coredns:"
                needed = [name.replace(flat, f"{contents.repository}/coredns/coredns:") for name in needed]
            needed += list(map(etcd_restore_image, needed))
            images += [image for image in needed if image.rpartition("/")[2] not in packed]
        for image in dict.fromkeys(images):
            progress(f"Pulling {image}")
            archives.append(scratch / f"{len(archives)}.tar")
            pull(image, contents.architecture, archives[-1], plain_http=contents.plain_http)
        for number, archive in enumerate(archives):
            label = re.sub(r"[^\w.]", "-", bundle.image_names(archive)[0].rpartition("/")[2], flags=re.ASCII)
            files[f"images/{number:02}-{label[:60]}.tar"] = archive
        return bundle.write(path, contents.version, contents.architecture, files)


def _local_files(folder: str, paths: Sequence[Path], from_folders: Sequence[str] = ()) -> dict[str, Path]:
    """Files by their name in the bundle. `from_folders` limits what is taken from a folder."""
    return {
        f"{folder}/{file.name}": file
        for path in paths
        for file in _expand(path, "*")
        if file == path or not from_folders or file.name in from_folders
    }


def _expand(path: Path, pattern: str) -> list[Path]:
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob(pattern) if file.is_file() and not file.name.startswith("."))


def _native_kubeadm(folder: Path, contents: BundleContents) -> Path:
    """Downloads a kubeadm that runs here, since only kubeadm knows which images it needs."""
    rest = [
        "cni/",
        *(
            f"bin/{name}"
            for name in (*bundle.KUBERNETES_PROGRAMS, *bundle.RUNTIME_PROGRAMS)
            if name != "kubeadm"
        ),
    ]
    download_programs(folder, contents.version, bundle.local_architecture(), contents.downloads, rest)
    return folder / "bin/kubeadm"


def _run_kubeadm(kubeadm: Path, *arguments: str) -> list[str]:
    done = subprocess.run([kubeadm.absolute(), *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise MusterError(f"{kubeadm} failed: {done.stderr.strip()[-300:]}")
    return done.stdout.split()
