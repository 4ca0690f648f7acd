"""The files of a commit or an archive. They are read from its objects, so no path reaches the hub's own files."""

import asyncio
import hashlib
import io
import posixpath
import tarfile
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from muster.errors import MusterError
from muster.manifests.compare import digest
from muster.sources.http import MAX_BYTES, TooLarge

MAX_FILES = 200_000  # In a tree.
MAX_USED_FILES = 20_000  # By one release.
MAX_LINKS, MAX_DEPTH = 40, 100
LINK_STEPS = 20  # What following a link counts as, in files.


class Entry(NamedTuple):
    id: str  # Equal for equal content.
    size: int = 0
    kind: Literal["file", "link", "submodule"] = "file"
    target: str = ""  # A link's.


Read = Callable[[Sequence[Entry]], Awaitable[list[bytes]]]


class PathMissing(MusterError):
    pass


class Tree:
    def __init__(self, entries: Mapping[str, Entry], read: Read, default_path: str = "") -> None:
        """`default_path` is what a release gets that names none."""
        if len(entries) > MAX_FILES:
            raise TooLarge(f"it has more than {MAX_FILES:,} files, which is the limit")
        self.entries, self.read, self.default_path = entries, read, default_path
        self.folders: dict[str, set[str]] = {"": set()}
        self._ids: dict[str, str] = {}
        for path in entries:
            if {"", ".", ".."} & set(path.split("/")) or path.count("/") > MAX_DEPTH:
                raise MusterError(f"it has a file with the invalid path {path[:200]!r}")
            while path:
                folder, _, name = path.rpartition("/")
                is_known = folder in self.folders
                self.folders.setdefault(folder, set()).add(name)
                path = "" if is_known else folder
        if both := entries.keys() & self.folders.keys():
            raise MusterError(f"it has both a file and a folder named {min(both)!r}")

    @classmethod
    def of_files(cls, files: Mapping[str, bytes], links: Mapping[str, str] | None = None) -> Self:
        entries = {path: Entry(hashlib.sha256(data).hexdigest(), len(data)) for path, data in files.items()}
        by_id = {entries[path].id: data for path, data in files.items()}
        entries |= {path: Entry(f"link {to}", 0, "link", to) for path, to in (links or {}).items()}

        async def read(wanted: Sequence[Entry]) -> list[bytes]:
            return [by_id[entry.id] for entry in wanted]

        return cls(entries, read)

    def state(self, path: str, *, whole: bool) -> str:
        """It changes when the file does. With `whole`, a folder's changes with anything in it."""
        if path in self.entries:
            return f"{self.entries[path].kind} {self.entries[path].id}"
        if path not in self.folders or not whole:
            return "folder" if path in self.folders else ""
        if path not in self._ids:
            names = sorted(self.folders[path])
            self._ids[path] = digest([(x, self.state(posixpath.join(path, x), whole=True)) for x in names])
        return self._ids[path]


class TreeReader:
    """Reads one release's files, within the limits, and remembers what it has looked at."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.seen = tree, dict[tuple[str, bool], str]()
        self._bytes = self._steps = 0

    def resolve(self, path: str) -> str:
        """The path without links and dots. It need not exist."""
        done, left, links = list[str](), path.split("/")[::-1], 0
        while left:
            if (name := left.pop()) == ".." and not done:
                raise MusterError(f"{path} leads out of the source")
            if name in ("", ".", ".."):
                done = done[:-1] if name == ".." else done
                continue
            here = "/".join([*done, name])
            self._see(here)
            if (entry := self.tree.entries.get(here)) and entry.kind == "submodule":
                raise MusterError(f"{here} is a submodule, which Muster does not fetch; make it a source")
            if entry and entry.kind == "link":
                if entry.target.startswith("/") or (links := links + 1) > MAX_LINKS:
                    raise MusterError(f"the link {here} leads out of the source, or in a circle")
                left += entry.target.split("/")[::-1]
            else:
                done.append(name)
        return "/".join(done)

    def is_file(self, path: str) -> bool:
        return self.resolve(path) in self.tree.entries

    def is_folder(self, path: str) -> bool:
        return self.resolve(path) in self.tree.folders

    async def files_in(self, folder: str, wanted: Callable[[str], bool]) -> list[str]:
        """Those below it, depth first by name. `wanted` is asked about each name of a file or folder."""
        return await asyncio.to_thread(lambda: list(self._walk(folder, self.resolve(folder), wanted, ())))

    def _walk(
        self, shown: str, real: str, wanted: Callable[[str], bool], above: Sequence[str]
    ) -> Iterator[str]:
        self._see(real, whole=True)
        for name in filter(wanted, sorted(self.tree.folders[real])) if real not in above else ():
            self._steps += 1
            if self._steps > MAX_FILES or len(above) > MAX_DEPTH:
                raise TooLarge("it has too many files or levels, counting those behind links")
            path, target = f"{shown}/{name}".lstrip("/"), f"{real}/{name}".lstrip("/")
            if (entry := self.tree.entries.get(target)) and entry.kind != "file":
                self._steps += LINK_STEPS
                target = self.resolve(target)
            if target in self.tree.folders:
                yield from self._walk(path, target, wanted, (*above, real))
            else:
                yield path

    async def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        entries = []
        for path in paths[: MAX_USED_FILES + 1]:
            if (entry := self.tree.entries.get(self.resolve(path))) is None:
                raise PathMissing(f"there is no file {path}")
            entries.append(entry)
        self._bytes += sum(entry.size for entry in entries)
        if self._bytes > MAX_BYTES or len(entries) > MAX_USED_FILES:
            raise TooLarge(f"its files pass a limit: 64 MiB, or {MAX_USED_FILES:,} files")
        return dict(zip(paths, await self.tree.read(entries) if entries else [], strict=True))

    def _see(self, path: str, *, whole: bool = False) -> None:
        self.seen[path, whole] = self.tree.state(path, whole=whole)


def joined(*parts: str) -> str:
    """A path from the root, which is itself the empty path."""
    path = posixpath.normpath("/".join(filter(None, parts)).lstrip("/"))
    return "" if path == "." else path


def looks_the_same(tree: Tree, seen: Mapping[tuple[str, bool], str]) -> bool:
    """Whether a reader that has seen this in another tree would read the same here."""
    return all(tree.state(path, whole=whole) == state for (path, whole), state in seen.items())


def unpack_archive(data: bytes, files: dict[str, bytes], links: dict[str, str]) -> None:
    """Adds a tar archive's files and links. The limits count those that are there already."""
    size = sum(map(len, files.values()))
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:*") as archive:
            for count, member in enumerate(archive):
                if (size := size + member.size) > MAX_BYTES or count > MAX_USED_FILES:
                    raise TooLarge(f"it passes a limit: 64 MiB unpacked, or {MAX_USED_FILES:,} files")
                path = posixpath.normpath(member.name).lstrip("/")
                if member.issym():
                    links[path] = member.linkname
                elif member.islnk():
                    links[path] = "../" * path.count("/") + member.linkname
                elif file := archive.extractfile(member):
                    files[path] = file.read()
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise MusterError(f"it is not a tar archive: {str(error).splitlines()[0]}") from None


def write_files(files: Mapping[str, bytes], root: Path) -> None:
    """Plain files only, so that a program that reads them can follow no link."""
    for path, data in files.items():
        if {"", ".", ".."} & set(path.split("/")):
            raise MusterError(f"{path!r} is not a valid path")
        try:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(data)
        except OSError as error:
            raise MusterError(f"cannot write {path}: {error.strerror}") from None
