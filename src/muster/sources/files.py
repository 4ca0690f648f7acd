"""Reads the Kubernetes objects in the files, folders and standard input that a user names."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from muster.formats.yaml import MAX_BYTES, load_documents
from muster.manifests.manifest import TYPE_NAMES, Manifest, ManifestError, validated

SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "<stdin>"


def read_manifests(paths: Sequence[str], stdin: BinaryIO | None = None) -> list[Manifest]:
    """Every object in `paths`, in order, with lists flattened. `-` is standard input.

    Raises ManifestError or YamlError at the first error, so that a caller sends everything or nothing.
    """
    inputs = read_inputs(paths, stdin)
    manifests = [manifest for source, data in inputs for manifest in parse_manifests(data, source)]
    if not manifests:
        names = ", ".join(dict.fromkeys(_STDIN if path == "-" else path for path in paths)) or "the input"
        has_folder = any(path != "-" and Path(path).is_dir() for path in paths)
        hint = "; folders are searched for .yaml, .yml and .json files" if has_folder else ""
        raise ManifestError(f"no Kubernetes objects in {names}{hint}")
    return manifests


def parse_manifests(data: bytes, source: str) -> list[Manifest]:
    documents = load_documents(data, source)
    return [manifest for line, value, lines in documents for manifest in _flatten(value, source, line, lines)]


def read_inputs(paths: Sequence[str], stdin: BinaryIO | None = None) -> Iterator[tuple[str, bytes]]:
    """Each distinct input's name and content. It reads one byte past the size limit, so that the parser rejects it."""
    seen: set[tuple[int, int]] = set()
    for name in dict.fromkeys(paths):
        if not name:
            # Path("") is the current folder, and an unset shell variable must not deliver all of that.
            raise ManifestError("a file name is empty; name a file, a folder, or - for standard input")
        if name.startswith(("http://", "https://")):
            raise ManifestError(f"{name}: URLs are not read; download it, or pipe it in and name -")
        try:
            if name == "-":
                yield _STDIN, (stdin or sys.stdin.buffer).read(MAX_BYTES + 1)
                continue
            for path in _walk_files(Path(name), seen):
                with path.open("rb") as file:
                    yield str(path), file.read(MAX_BYTES + 1)
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise ManifestError(f"{error.filename or name}: cannot read: {cause}") from error


def _walk_files(root: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """The files at or under `root`, depth first by name. `seen` also stops symlink cycles."""
    pending = [root]
    while pending:
        path = pending.pop()
        status = path.stat()
        if (status.st_dev, status.st_ino) in seen:
            continue
        seen.add((status.st_dev, status.st_ino))
        if path.is_dir():
            pending.extend(sorted(filter(_is_wanted, path.iterdir()), reverse=True))
        else:
            yield path


def _is_wanted(entry: Path) -> bool:
    if entry.name.startswith("."):
        return False
    # A broken link is kept so that it is reported; a pipe or socket is not, since opening one can block.
    return entry.is_dir() or (entry.suffix.lower() in SUFFIXES and (entry.is_file() or not entry.exists()))


def _flatten(value: Any, source: str, line: int, item_lines: Sequence[int] = ()) -> Iterator[Manifest]:
    origin = f"{source}:{line}"
    if not isinstance(value, dict):
        hint = "; separate objects with --- or wrap them in a List" if isinstance(value, list) else ""
        raise ManifestError(f"{origin}: expected a Kubernetes object, found {TYPE_NAMES[type(value)]}{hint}")
    kind = value.get("kind")
    if not (kind == "List" or (isinstance(kind, str) and kind.endswith("List") and "items" in value)):
        yield validated(value, origin)
        return
    items = value.get("items")
    if not isinstance(items, list | None):
        raise ManifestError(f"{origin}: items must be a list, not {TYPE_NAMES[type(items)]}")
    for index, item in enumerate(items or ()):
        if kind != "List" and isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion"):
            # The API server leaves the type off the items of a typed list.
            item = {**item, "apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _flatten(item, source, item_lines[index] if index < len(item_lines) else line)
