"""A folder on this machine as a source's tree, to see what pushing it would do."""

import asyncio
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from muster.errors import MusterError
from muster.sources import tools
from muster.sources.access import Address
from muster.sources.snapshot import Snapshot, origin_of
from muster.sources.tree import Entry, Tree


def read_checkout(folder: Path) -> Snapshot:
    """In a Git checkout it has what `git add -A` would commit, from the root. It blocks."""
    if not folder.is_dir():
        raise MusterError(f"{folder} is not a folder")
    if top := _git(folder, "rev-parse", "--show-toplevel").rstrip("\n"):
        folder = Path(top)
        paths = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    else:
        paths = [
            str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file()
        ]
    entries = {}
    for path in {path.rstrip("/") for path in paths if path}:
        if (file := folder / path).is_symlink():
            entries[path] = Entry(path, 0, "link", str(file.readlink()))
        elif file.exists():
            entries[path] = Entry(path, file.stat().st_size, "submodule" if file.is_dir() else "file")

    async def read(wanted: Sequence[Entry]) -> list[bytes]:
        return await asyncio.to_thread(lambda: [(folder / entry.id).read_bytes() for entry in wanted])

    return Snapshot(origin_of("checkout", ""), Tree(entries, read))


def is_checkout_of(folder: Path, url: str) -> bool:
    """Whether one of its remotes is that repository, by any protocol."""

    def place(text: str) -> tuple[str, str] | None:
        try:
            address = Address.of(re.sub(r"(?<=://)[^/@]*@", "", text))
        except MusterError:
            return None
        return address.host, address.path.strip("/").removesuffix(".git")

    remotes = _git(folder, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
    return bool(place(url)) and place(url) in [place(line.partition(" ")[2]) for line in remotes]


def _git(folder: Path, *arguments: str) -> str:
    """Empty outside a checkout."""
    done = subprocess.run([tools.installed("git"), "-C", folder, *arguments], capture_output=True)
    return os.fsdecode(done.stdout)
