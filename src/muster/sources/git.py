"""Follows a Git repository. It keeps a shallow copy without a work tree, and fetches only when the ref has moved."""

import asyncio
import re
import shutil
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from muster.errors import MusterError
from muster.runtime.metrics import SOURCE_FETCHES
from muster.sources import signatures, versions
from muster.sources.access import Access
from muster.sources.git_command import git, git_remote, output_of
from muster.sources.snapshot import Snapshot, origin_of
from muster.sources.tree import Entry, Tree

COMMIT = re.compile(r"[0-9a-f]{40}")
FETCHES_PER_COPY = 100  # Then it starts an empty one, which is how old commits leave the disk.
_LINK, _SUBMODULE, _MAX_LINK_BYTES = "120000", "160000", 4096


class _Copy:
    """A bare repository, which is deleted once no tree reads from it."""

    def __init__(self) -> None:
        self.path, self.fetches = Path(mkdtemp(prefix="muster-source-")), 0
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        for folder in "objects", "refs":
            (self.path / folder).mkdir()
        (self.path / "HEAD").write_text("ref: refs/heads/none\n")


class GitRepository:
    def __init__(self, url: str) -> None:
        self._url, self._copy = url, _Copy()

    async def find(self, ref: str, access: Access) -> tuple[str, str]:
        """What the ref points at now, and its name. A branch or tag of that name comes before a range."""
        if COMMIT.fullmatch(ref.lower()):
            return ref.lower(), ""
        name = ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
        wanted = (
            [ref]
            if ref.startswith("refs/")
            else [f"refs/heads/{ref}", f"refs/tags/{ref}"]
            if ref
            else ["HEAD"]
        )
        options = ["ls-remote", "--symref", *(["--heads", "--tags"] if ref == name != "" else [])]
        patterns = [] if versions.is_range(ref) else wanted
        listing = await git_remote(self._copy.path, self._url, access, options, patterns)
        refs = {}
        for line in listing.decode(errors="replace").splitlines():
            value, _, key = line.partition("\t")
            if value.startswith("ref: "):
                name = name or value.removeprefix("ref: refs/heads/")
            elif COMMIT.fullmatch(value):
                refs[key] = value
        if found := next((refs[key] for key in wanted if key in refs), None):
            return found, name
        if not ref:
            raise MusterError(
                "the repository is empty, or its default branch is missing; name one with --ref"
            )
        if not versions.is_range(ref):
            raise MusterError(f"the repository has no branch or tag {ref}; a commit needs its whole hash")
        tags = [key.removeprefix("refs/tags/") for key in refs if key.startswith("refs/tags/")]
        if (tag := versions.highest(tags, ref)) is None:
            raise MusterError(f"the repository has no tag within {ref}")
        return refs[f"refs/tags/{tag}"], tag

    async def fetch(self, id: str, name: str, access: Access, trusted: Sequence[str]) -> Snapshot:
        """`id` is a commit or a tag object. Calls must not overlap."""
        copy, self._copy = self._copy, _Copy()  # A fetch that fails or is cancelled may leave locks behind.
        options = [
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
        ]
        SOURCE_FETCHES.inc()
        await git_remote(copy.path, self._url, access, options, [f"+{id}:refs/fetched"])
        if (fetches := copy.fetches + 1) < FETCHES_PER_COPY:
            self._copy, copy.fetches = copy, fetches
        log = output_of(await git(copy.path, ["log", "-1", "--format=%H%x00%an%x00%s", id]))
        if not log:
            raise MusterError(f"{name or id} is not a commit")
        commit, author, subject = log.decode(errors="replace").split("\0", 2)
        if trusted:
            await signatures.verify_git(copy.path, commit, id, trusted)
        return Snapshot(origin_of(commit, name, author, subject), await _tree(copy, commit))


async def _tree(copy: _Copy, commit: str) -> Tree:
    listing = output_of(await git(copy.path, ["ls-tree", "-r", "-l", "-z", commit]))
    entries = await asyncio.to_thread(_parse_listing, listing)
    links = {path: x for path, x in entries.items() if x.kind == "link" and x.size <= _MAX_LINK_BYTES}
    for path, target in zip(links, await _read(copy, list(links.values())) if links else [], strict=True):
        entries[path] = entries[path]._replace(target=target.decode(errors="replace"))
    return await asyncio.to_thread(Tree, entries, partial(_read, copy))


def _parse_listing(listing: bytes) -> dict[str, Entry]:
    entries = {}
    for line in filter(None, listing.decode(errors="replace").split("\0")):
        details, _, path = line.partition("\t")
        mode, _, id, size = details.split()
        if mode == _SUBMODULE:
            entries[path] = Entry(id, 0, "submodule")
        else:
            entries[path] = Entry(id, int(size), "link", "/") if mode == _LINK else Entry(id, int(size))
    return entries


async def _read(copy: _Copy, entries: Sequence[Entry]) -> list[bytes]:
    ids = "".join(f"{entry.id}\n" for entry in entries).encode()
    output, at, found = output_of(await git(copy.path, ["cat-file", "--batch="], stdin=ids)), 1, []
    if len(output) != sum(entry.size + 2 for entry in entries):
        raise MusterError("the hub's copy of the repository is damaged; restart the hub")
    for entry in entries:
        found.append(output[at : at + entry.size])
        at += entry.size + 2
    return found
