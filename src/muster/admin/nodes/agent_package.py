"""The self-contained agent: a gzipped tar of this Muster, its libraries and a Python, for Linux with glibc."""

import hashlib
import re
import shutil
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

import muster
from muster.api.meta import Json, Model
from muster.bus.messages import SafeName
from muster.errors import MusterError
from muster.kubeadm.packages.bundle import add_to_tar
from muster.node.settings import CURRENT
from muster.sources.programs import Destination, cache_folder, fetch_programs
from muster.sources.python_runtime import PYTHON, WORKSTATION_ONLY, copy_standard_library, install_libraries

FORMAT = 1
GLIBC = 28  # The oldest, as 2.N, for which every library has a wheel.
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_INDEX, _DISTRIBUTION = "package.json", "kube-muster"
_SOURCE = Path(muster.__file__).parent
_SHARED_LIBRARIES = "ssl crypto z bz2 lzma ffi expat uuid gcc_s stdc++"
# It resolves the link CURRENT once, so that a process never mixes two builds.
_LAUNCHER = b"""#!/bin/sh
for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
    [ ! -s "$file" ] || export SSL_CERT_FILE="${SSL_CERT_FILE:-$file}"
done
exec "$(dirname "$(readlink -f "$0")")/bin/python3" -I -m muster "$@"
"""


class PackageIndex(Model):
    format: int
    version: str
    build: SafeName  # The same for every architecture.
    architecture: str


class AgentPackages:
    """The given files, or else packages of this very Muster, each made when it is first needed."""

    def __init__(self, files: Sequence[Path] = ()) -> None:
        indexes = [read_index(file) for file in files]
        if len({index.build for index in indexes}) > 1:
            raise MusterError("the packages are of different builds; make them all with one Muster")
        self._given = {index.architecture: file for index, file in zip(indexes, files, strict=True)}
        self._build = indexes[0].build if indexes else ""

    @property
    def build(self) -> str:
        return self._build or own_build()

    def has(self, architecture: str) -> bool:
        return architecture in (self._given or MACHINES)

    def file(self, architecture: str) -> Path:
        """It blocks while the package is made."""
        path = (
            self._given.get(architecture)
            or cache_folder() / f"agents/muster-agent-{self.build}-{architecture}.tar.gz"
        )
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_package(path, architecture)
        return path


def read_index(path: Path) -> PackageIndex:
    try:
        with tarfile.open(path, "r|gz") as tar:
            entry = tar.next()
            file = tar.extractfile(entry) if entry and entry.name == _INDEX else None
            found = msgspec.json.decode(file.read(1 << 16) if file else b"", type=Json)
        if found.get("format") != FORMAT:
            raise MusterError(f"{path} has format {found.get('format')}, and this Muster reads {FORMAT}")
        return msgspec.convert(found, PackageIndex)
    except (tarfile.TarError, EOFError, zlib.error, msgspec.DecodeError):
        raise MusterError(f"{path} is damaged, or is not a package from `muster node package`") from None


@cache
def own_build() -> str:
    digest = hashlib.sha256(repr((PYTHON, _pins())).encode())
    for file in sorted(_SOURCE.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(bytes(file.relative_to(_SOURCE)) + hashlib.sha256(file.read_bytes()).digest())
    return f"{muster.__version__}-{digest.hexdigest()[:10]}"


def write_package(path: Path, architecture: str) -> None:
    runtime = _runtime(architecture)
    index = PackageIndex(FORMAT, muster.__version__, own_build(), architecture)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".package-") as scratch:
        with tarfile.open(partial := Path(scratch, "package"), "w:gz", compresslevel=2) as tar:
            add_to_tar(tar, _INDEX, msgspec.json.encode(index))
            for entry in sorted(runtime.iterdir()):
                tar.add(entry, entry.name, filter=_as_root)
            tar.add(_SOURCE, f"lib/python{PYTHON}/site-packages/muster", filter=_as_root)
        partial.replace(path)


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return None if entry.name.endswith("__pycache__") else entry


def _runtime(architecture: str) -> Path:
    """All of a package but Muster itself. It is kept in the cache."""
    pins = _pins()
    key = hashlib.sha256(repr((PYTHON, pins, _LAUNCHER, _SHARED_LIBRARIES)).encode()).hexdigest()[:10]
    folder = cache_folder() / f"agent-runtime-{architecture}-{key}"
    if folder.exists():
        return folder
    prefix = fetch_programs(
        f"python-{PYTHON}-{architecture}",
        [f"python={PYTHON}", "libstdcxx", "pip"],
        [f"python{PYTHON}"],
        title=f"Python {PYTHON} for {architecture}",
        fix="pass --agent a package that `muster node package` has made elsewhere",
        destination=Destination(MACHINES[architecture], f"2.{GLIBC}", CURRENT),
    ).parent
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".runtime-") as scratch:
        root, constraints = Path(scratch, "root"), Path(scratch, "constraints.txt")
        copy_standard_library(prefix, library := root / f"lib/python{PYTHON}")
        for name in _SHARED_LIBRARIES.split():
            for file in prefix.glob(f"lib/lib{name}.so.*"):
                shutil.copy(file, root / "lib", follow_symlinks=False)
        for source, target in (f"bin/python{PYTHON}", "bin/python3"), ("ssl/cacert.pem", "ssl/cert.pem"):
            (root / target).parent.mkdir()
            shutil.copy(prefix / source, root / target)
        (root / "muster").write_bytes(_LAUNCHER)
        (root / "muster").chmod(0o755)
        constraints.write_text("\n".join(pins))
        # The Python that runs this may have no pip.
        pip = [sys.executable, str(prefix / f"lib/python{PYTHON}/site-packages/pip")]
        install_libraries(
            pip,
            _requirements(_DISTRIBUTION),
            constraints,
            library / "site-packages",
            MACHINES[architecture],
            GLIBC,
        )
        if not folder.exists():  # Another command may have been quicker.
            root.rename(folder)
    return folder


def _requirements(distribution: str) -> list[str]:
    listed = metadata.requires(distribution) or []
    return [line for line in listed if "extra ==" not in line and not line.startswith(WORKSTATION_ONLY)]


def _pins() -> list[str]:
    """The versions of Muster's libraries that are installed here, and of theirs."""
    try:
        found, pending = dict[str, str](), _requirements(_DISTRIBUTION)
    except metadata.PackageNotFoundError:
        raise MusterError(
            "only a Muster that pip has installed can make a package; pass one with --agent"
        ) from None
    while pending:
        name = re.split(r"[^-\w.]", pending.pop())[0].lower().replace("_", "-")
        try:
            if name not in found:
                found[name] = metadata.version(name)
                pending += _requirements(name)
        except metadata.PackageNotFoundError:  # It is for another platform or Python.
            continue
    return sorted(f"{name}=={version}" for name, version in found.items())
