"""Finds etcd and the Kubernetes programs, and fetches them from conda-forge the first time."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from muster.errors import MusterError

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"


def programs_folder() -> Path:
    """The folder that holds the programs: $MUSTER_KUBE_BIN, else the cache, which has kubectl too."""
    if given := os.environ.get("MUSTER_KUBE_BIN"):
        folder = Path(given).expanduser().absolute()
        if missing := [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]:
            raise MusterError(
                f"$MUSTER_KUBE_BIN ({folder}) lacks {', '.join(missing)}; unset it to have them fetched"
            )
        return folder
    return fetch_programs(
        f"kubernetes-{KUBERNETES}-etcd-{ETCD}",
        [f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", f"etcd=={ETCD}"],
        PROGRAMS,
        title=f"Kubernetes {KUBERNETES} and etcd {ETCD} (150 MB)",
        fix=f"set MUSTER_KUBE_BIN to a folder that holds {', '.join(PROGRAMS)}",
    )


class Destination(NamedTuple):
    """Another Linux machine, for which programs are fetched."""

    machine: str  # As `uname -m` names it.
    glibc: str
    prefix: Path  # Where they will be on it.


def fetch_programs(
    name: str,
    specs: Sequence[str],
    programs: Sequence[str],
    *,
    title: str,
    fix: str,
    destination: Destination | None = None,
) -> Path:
    """The folder in the cache that holds these packages' programs. It blocks until they are there."""
    prefix = cache_folder() / name
    marker = prefix / ".complete"  # Written last, so an interrupted download never looks complete.

    def is_complete() -> bool:
        return marker.exists() and all((prefix / "bin" / program).exists() for program in programs)

    if not is_complete():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "fetch.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_complete():
                shutil.rmtree(prefix, ignore_errors=True)
                run_blocking(_fetch(prefix, specs, title, fix, destination))
                marker.touch()
    return prefix / "bin"


def nats_program() -> Path | None:
    """nats-server, which only the node features need, from $MUSTER_KUBE_BIN or PATH."""
    given = os.environ.get("MUSTER_KUBE_BIN")
    in_given_folder = given and shutil.which("nats-server", path=Path(given).expanduser())
    found = in_given_folder or shutil.which("nats-server")
    return Path(found).absolute() if found else None


def run_blocking(work: Coroutine[Any, Any, None]) -> None:
    """Uses another thread only if this one already runs an event loop, because Ctrl-C interrupts only this one."""
    if _in_event_loop():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, work).result()
    else:
        asyncio.run(work)


def _in_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


async def _fetch(
    prefix: Path, specs: Sequence[str], title: str, fix: str, destination: Destination | None
) -> None:
    import rattler

    print(f"Fetching {title} into {prefix}, once", file=sys.stderr)
    solving: dict[str, Any] = {"virtual_packages": rattler.VirtualPackage.detect()}
    installing: dict[str, Any] = {}
    if destination:
        subdir, system = (
            CONDA_PLATFORMS[destination.machine],
            {"__unix": "0", "__linux": "4.18", "__glibc": destination.glibc},
        )
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in system.items()
        ]
        solving = {"platforms": [subdir, "noarch"], "virtual_packages": virtual}
        installing = {"platform": rattler.Subdir(subdir), "alternative_target_prefix": destination.prefix}
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_folder() / "index"),
            **solving,
        )
        await rattler.install(
            records, prefix, cache_dir=cache_folder() / "packages", show_progress=True, **installing
        )
    except Exception as error:  # rattler's exceptions have no common base.
        raise MusterError(
            f"cannot fetch {title} from conda-forge: {' '.join(str(error).split())[:300]}\n"
            f"Check the network, or {fix}."
        ) from None
