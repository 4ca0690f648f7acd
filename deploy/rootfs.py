"""Assembles the image's files: conda-forge's Python and glibc, Muster, and the programs that it runs, but no shell."""

import platform
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from muster.errors import MusterError
from muster.install.pods import USER
from muster.manifests.compare import digest
from muster.sources.programs import CONDA_PLATFORMS, fetch_programs
from muster.sources.python_runtime import PYTHON, copy_standard_library, install_libraries
from muster.sources.tools import PACKAGES, fetched, variable

CHECKOUT = Path(__file__).parents[1]
GLIBC = 34
MACHINE = platform.machine()
LIBRARY = f"usr/local/lib/python{PYTHON}"
PACKAGE = f"{LIBRARY}/site-packages/muster"
STATIC_PROGRAMS = "helm", "kustomize", "sops", "cosign"
LINKED_PROGRAMS = "git", "ssh", "ssh-keygen", "gpg"
ENVIRONMENT = [
    *("PATH=/usr/local/bin", "GIT_EXEC_PATH=/usr/local/bin", "HOME=/tmp"),
    *(f"{name}=/etc/ssl/cert.pem" for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO")),
    *(f"{variable(name)}={name}" for name in STATIC_PROGRAMS),
]

_COMMAND = f"#!/usr/local/bin/python{PYTHON} -I\nfrom muster.cli.main import main\n\nmain()\n"


def assemble(root: Path) -> None:
    if sys.platform != "linux" or MACHINE not in CONDA_PLATFORMS:
        raise MusterError("this builds on Linux for x86-64 or Arm; elsewhere, build the Containerfile")
    target = CONDA_PLATFORMS[MACHINE]
    specs = [f"python={PYTHON}", "libstdcxx", f"sysroot_{target}=2.{GLIBC}", f"binutils_impl_{target}"]
    specs += sorted({"==".join(PACKAGES[program]) for program in LINKED_PROGRAMS})  # With the same libraries.
    name, python = f"image-{digest(specs)[:8]}", f"python{PYTHON}"
    tools = fetch_programs(name, specs, [python], title=f"Python {PYTHON}, git and glibc", fix="try again")
    prefix, triple = tools.parent, f"{MACHINE}-conda-linux-gnu"

    copy_standard_library(prefix, root / LIBRARY)
    _copy(tools / python, root / "usr/local/bin" / python)
    for path in (
        *(tools / program for program in LINKED_PROGRAMS),
        prefix / "libexec/git-core/git-remote-http",
    ):
        _copy(path, root / "usr/local/bin" / path.name)
    (root / "usr/local/bin/git-remote-https").symlink_to("git-remote-http")
    requirements = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    pip, libraries = [sys.executable, "-m", "pip"], root / LIBRARY / "site-packages"
    install_libraries(pip, requirements, CHECKOUT / "constraints.txt", libraries, MACHINE, GLIBC)
    shutil.copytree(CHECKOUT / "src/muster", root / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    _add_shared_objects(
        root, [prefix / "lib", prefix / triple / "sysroot/lib64"], tools / f"{triple}-readelf"
    )
    for path in _binaries(root):
        # A wheel that bundles libraries has had its files rewritten in a way that strip can break.
        if b".libs" not in path.read_bytes() and not path.parent.name.endswith(".libs"):
            _run(tools / f"{triple}-strip", "--strip-unneeded", path)
    # The root is read-only in a pod, so nothing compiled there would be kept.
    compiler: list[str | Path] = [
        tools / python,
        "-I",
        "-m",
        "compileall",
        "-q",
        "--invalidation-mode=unchecked-hash",
    ]
    _run(*compiler, "-s", root, "-p", "/", root / LIBRARY)

    for program in STATIC_PROGRAMS:
        _copy(fetched(program), root / "usr/local/bin" / program)
    _copy(prefix / "ssl/cacert.pem", root / "etc/ssl/cert.pem")
    (root / "etc/passwd").write_text(f"muster:x:{USER}:{USER}::/tmp:/sbin/nologin\n")
    (root / "etc/group").write_text(f"muster:x:{USER}:\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
    (root / "usr/local/bin/muster").write_text(_COMMAND)
    (root / "usr/local/bin/muster").chmod(0o755)
    (root / "lib").symlink_to("lib64")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)


def _add_shared_objects(root: Path, sources: list[Path], readelf: Path) -> None:
    """Copies the shared libraries that the binaries need, transitively."""
    pending = _binaries(root)
    present = {path.name for path in pending}
    while pending:
        binary = pending.pop()
        for name in set(re.findall(r"\(NEEDED\).*\[(.+)\]", _run(readelf, "--dynamic", binary))) - present:
            source = next((folder / name for folder in sources if (folder / name).exists()), None)
            if source is None:
                raise MusterError(f"{binary.name} needs {name}, which none of the image's packages has")
            pending.append(_copy(source, root / "lib64" / name))
            present.add(name)


def _binaries(root: Path) -> list[Path]:
    return [path for path in sorted(root.rglob("*")) if path.is_file() and _is_elf(path)]


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        last = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise MusterError(f"{Path(command[0]).name} {' '.join(map(str, command[1:3]))} failed: {last}")
    return done.stdout
