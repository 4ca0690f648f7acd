"""Debian's packages, unpacked and never installed: that would need root, and would start them as services."""

import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.support.cache import cached
from tests.support.needs import need

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def program(package, name):
    """The path of a program that needs no libraries but the machine's: the one on PATH, or else Debian's."""

    def build(folder):
        with archive(f"{name} on PATH") as unpack:
            unpack(folder / "tree", [package])
        next(folder.glob(f"tree/usr/*bin/{name}")).rename(folder / name)
        shutil.rmtree(folder / "tree")

    return Path(shutil.which(name) or cached(name, build) / name)


@contextmanager
def archive(otherwise, suite=""):
    """Gives `unpack(tree, packages, if_missing=False)`. `otherwise` is what the test needs if apt lacks them.

    With `if_missing`, it takes just what the machine lacks, of those packages and of all that they depend on.
    `suite` is another release of Debian than the machine's.
    """
    need(shutil.which("apt-get"), otherwise)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "lists/partial").mkdir(parents=True)
        # With lists of its own, apt needs no root, and works on a machine that has never fetched any.
        settings = [f"Dir::State::lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", *(f"-o{setting}" for setting in settings)]
        if suite:
            sources = subprocess.check_output(["apt-get", "update", "--print-uris"], text=True)
            need(mirror := re.search(r"'(\S+/debian)/dists/", sources), otherwise)
            (work / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror[1]} {suite} main\n")
            apt += [f"-oDir::Etc::SourceList={work}/sources.list", "-oDir::Etc::SourceParts=/dev/null"]
        subprocess.run([*apt, "update"], check=False)  # A source that fails may not be one that is needed.
        yield partial(_unpack, apt, work / "archives", otherwise)


def _unpack(apt, downloads, otherwise, tree, packages, if_missing=False):
    (downloads / "partial").mkdir(parents=True)
    missing = ["install", "--download-only", "--no-install-recommends", "--no-upgrade"]
    command = [*apt, *(missing if if_missing else ["download"]), *packages]
    done = subprocess.run(command, cwd=downloads, capture_output=True, text=True)
    need(done.returncode == 0, f"{otherwise}, since apt says: {done.stderr.strip()}")
    for name in ("bin", "sbin", "lib"):
        (tree / "usr" / name).mkdir(parents=True)
        (tree / name).symlink_to(f"usr/{name}")
    for package in downloads.glob("*.deb"):
        files = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", tree], check=True, input=files.stdout)
    shutil.rmtree(downloads)
