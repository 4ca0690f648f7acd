"""Programs from Debian's packages, unpacked into Muster's cache: installing them would start them as services."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

from muster.local.binaries import cache_folder


def unpacked(package, program):
    """The program's path. If it cannot be had, the test fails."""
    folder = cache_folder() / f"debian-{package}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / program).exists():
            _unpack(package, program, folder)
    return folder / program


def _unpack(package, program, folder):
    assert shutil.which("apt-get"), f"these tests need {program} on PATH"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        (work / "lists" / "partial").mkdir(parents=True)
        # With lists of its own, it needs no root, and works on a machine that has never fetched any.
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
        for command in ([*apt, "update"], [*apt, "download", package]):
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        assert done.returncode == 0, f"cannot download Debian's {package}: {done.stderr}"
        subprocess.run(["dpkg", "-x", *work.glob("*.deb"), work / "root"], check=True)
        next(work.glob(f"root/usr/*bin/{program}")).rename(folder / program)
