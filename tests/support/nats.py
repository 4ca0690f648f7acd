"""Debian's nats-server, unpacked into Muster's cache: installing the package would start it as a service."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from muster.local.binaries import cache_folder, nats_program


def require_nats():
    """Returns nats-server's path, and puts it on PATH for `muster up`. If it cannot be had, the test fails."""
    if found := nats_program():
        return found
    folder = cache_folder() / "debian-nats-server"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder.parent / "nats.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "nats-server").exists():
            _unpack(folder)
    os.environ["PATH"] += f"{os.pathsep}{folder}"
    return folder / "nats-server"


def _unpack(folder):
    assert shutil.which("apt-get"), "these tests need nats-server 2.9 or later on PATH"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        (work / "lists" / "partial").mkdir(parents=True)
        # With lists of its own, it needs no root, and works on a machine that has never fetched any.
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
        for command in ([*apt, "update"], [*apt, "download", "nats-server"]):
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        assert done.returncode == 0, f"cannot download Debian's nats-server: {done.stderr}"
        subprocess.run(["dpkg", "-x", *work.glob("*.deb"), work / "root"], check=True)
        next(work.glob("root/usr/*bin/nats-server")).rename(folder / "nats-server")
